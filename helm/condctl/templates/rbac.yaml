{{- if .Values.rbac.create }}
{{- $rights := include "condctl.rights" . | fromJsonArray }}
{{- $accounts := list (include "condctl.serviceAccountName" .) }}
{{- range $rights }}
  {{- if and (deepEqual (slice . 1 3) (list "" "secrets")) (not (last .)) (not $.Values.rbac.allowSecrets) }}
    {{- $where := ternary "the cluster" (first .) (eq (first .) "*") }}
    {{- fail (printf "this would let %s read every Secret in %s; give each Secret's full name, or set rbac.allowSecrets" (first $accounts) $where) }}
  {{- end }}
{{- end }}
{{- if include "condctl.hasStandby" . }}
  {{- $accounts = append $accounts (include "condctl.nameOf" (list . "standby")) }}
{{- end }}
{{- include "condctl.roles" (dict "root" . "name" (include "condctl.fullname" .) "rights" $rights "accounts" $accounts) }}
{{- end }}
