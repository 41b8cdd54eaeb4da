{{- if .Values.rbac.create }}
{{- $home := .Release.Namespace }}
{{- /* Each need is a namespace ("*" for all), a group, a resource, verbs and perhaps names. */}}
{{- $needs := list }}
{{- range include "condctl.targets" . | fromJsonArray }}
  {{- $namespace := .namespace | default $home }}
  {{- $clusterScoped := eq (.scope | default "") "Cluster" }}
  {{- $where := ternary "*" $namespace $clusterScoped }}
  {{- $group := splitList "/" .apiVersion | first }}
  {{- $usual := regexReplaceAll "(s|x|z|ch|sh)$" (lower .kind) "${1}e" }}
  {{- $plural := .resource | default (printf "%ss" (regexReplaceAll "([^aeiou])y$" $usual "${1}ie")) }}
  {{- $needs = append $needs (list $where $group $plural "get list watch" "") }}
  {{- $subresource := dig "subresource" true . }}
  {{- if $subresource }}
    {{- $needs = append $needs (list $where $group (printf "%s/status" $plural) "patch" (.name | default "")) }}
  {{- end }}
  {{- if or (not $subresource) (dig "write" "adoptFrom" list .) }}
    {{- $needs = append $needs (list $where $group $plural "patch" (.name | default "")) }}
  {{- end }}
  {{- $needs = append $needs (list (ternary "default" $namespace $clusterScoped) "" "events" "create" "") }}

  {{- $workloads := dig "workloads" (list dict) . }}
  {{- if eq $plural "operatorstatuses" }}
    {{- $workloads = list }}
    {{- range $.Values.workloadKinds }}
      {{- $workloads = append $workloads (dict "kind" .) }}
    {{- end }}
  {{- end }}
  {{- $name := .name | default "{name}" }}
  {{- range $workloads }}
    {{- $there := .namespace | default $namespace | replace "{namespace}" $namespace | replace "{name}" $name }}
    {{- $there = ternary "*" $there (regexMatch "[*{]" $there) }}
    {{- $needs = append $needs (list $there "apps" (printf "%ss" (.kind | default "Deployment" | lower)) "list watch" "") }}
    {{- if $.Values.rbac.readPods }}
      {{- $needs = append $needs (list $there "" "pods" "list watch" "") }}
      {{- if dig "readEvents" true $.Values.rbac }}
        {{- $needs = append $needs (list $there "" "events" "list watch" "") }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if .Values.leaderElection.enabled }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "create" "") }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "get update" (include "condctl.fullname" .)) }}
{{- end }}
{{- if include "condctl.keepsCheckpoint" . }}
  {{- $parts := replace "NAME" (printf "%s-checkpoint" (include "condctl.fullname" .)) "NAME NAME-2 NAME-3 NAME-4" }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "create get update" $parts) }}
{{- end }}
{{- if include "condctl.keepsHeartbeat" . }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "create get update" "condctl-heartbeat") }}
{{- end }}

{{- $byNamespace := dict }}
{{- range uniq $needs }}
  {{- $rule := dict "apiGroups" (list (index . 1)) "resources" (list (index . 2)) "verbs" (splitList " " (index . 3)) }}
  {{- with index . 4 }}
    {{- $_ := set $rule "resourceNames" (splitList " " .) }}
  {{- end }}
  {{- $_ := set $byNamespace (first .) (append (get $byNamespace (first .) | default list) $rule) }}
{{- end }}

{{- $name := printf "%s:%s" (include "condctl.fullname" .) $home }}
{{- range $namespace, $rules := $byNamespace }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "*") }}
{{- $metadata := dict "name" $name "labels" (include "condctl.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}
  {{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "condctl.serviceAccountName" $ }}
    namespace: {{ quote $home }}
{{- end }}
{{- end }}
