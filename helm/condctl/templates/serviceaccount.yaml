{{- $names := list }}
{{- if .Values.serviceAccount.create }}
  {{- $names = append $names (include "condctl.serviceAccountName" .) }}
{{- end }}
{{- if include "condctl.hasStandby" . }}
  {{- $names = append $names (include "condctl.nameOf" (list . "standby")) }}
{{- end }}
{{- range $names }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- set (include "condctl.metadata" $ | fromYaml) "name" . | toYaml | nindent 2 }}
{{- end }}
