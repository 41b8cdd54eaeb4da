{{- if .Values.rbac.create }}
{{- $home := .Release.Namespace }}
{{- /* Each need is a namespace ("*" for all), a group, a resource, verbs and perhaps names. */}}
{{- $needs := list }}
{{- $writes := false }}
{{- range include "condctl.targets" . | fromJsonArray }}
  {{- $namespace := .namespace | default $home }}
  {{- $clusterScoped := eq (.scope | default "") "Cluster" }}
  {{- $where := ternary "*" $namespace $clusterScoped }}
  {{- $group := splitList "/" .apiVersion | first }}
  {{- $plural := include "condctl.plural" . }}
  {{- $needs = append $needs (list $where $group $plural "get list watch" "") }}
  {{- $to := dig "write" "to" "target" . }}
  {{- $subresource := dig "subresource" true . }}
  {{- if eq $to "OperatorStatus" }}
    {{- $needs = append $needs (list $namespace "condctl.io" "operatorstatuses" "create get list watch" "") }}
    {{- $needs = append $needs (list $namespace "condctl.io" "operatorstatuses/status" "patch" "") }}
  {{- else if eq $to "target" }}
    {{- if $subresource }}
      {{- $needs = append $needs (list $where $group (printf "%s/status" $plural) "patch" (.name | default "")) }}
    {{- end }}
    {{- if or (not $subresource) (dig "write" "adoptFrom" list .) }}
      {{- $needs = append $needs (list $where $group $plural "patch" (.name | default "")) }}
    {{- end }}
  {{- end }}
  {{- if ne $to "metrics" }}
    {{- $writes = true }}
    {{- $needs = append $needs (list (ternary "default" $namespace $clusterScoped) "" "events" "create" "") }}
  {{- end }}

  {{- /* A rule with no workloads has the default kinds, as has a release with no kind. */}}
  {{- $entries := concat (dig "workloads" (list (dict "helmRelease" "")) .) (.needs | default list) }}
  {{- if eq $plural "operatorstatuses" }}
    {{- $entries = list }}
    {{- range $.Values.workloadKinds }}
      {{- $entries = append $entries (dict "kind" .) }}
    {{- end }}
    {{- range $.Values.needKinds }}
      {{- $parts := splitn "." 2 . }}
      {{- $entries = append $entries (dict "kind" $parts._0 "apiVersion" (printf "%s/v" ($parts._1 | default ""))) }}
    {{- end }}
  {{- end }}
  {{- $name := .name | default "{name}" }}
  {{- range $entries }}
    {{- $there := .namespace | default $namespace | replace "{namespace}" $namespace | replace "{name}" $name }}
    {{- $there = ternary "*" $there (regexMatch "[*{]" $there) }}
    {{- $related := .through | default list }}
    {{- if .apiVersion }}
      {{- $related = append $related . }}
    {{- else }}
      {{- $kinds := list (.kind | default "Deployment") }}
      {{- if has "*" $kinds }}
        {{- $kinds = list "Deployment" "StatefulSet" "DaemonSet" }}
      {{- else if and (not .kind) (hasKey . "helmRelease") }}
        {{- $kinds = $.Values.workloadKinds }}
      {{- end }}
      {{- range $kinds }}
        {{- $needs = append $needs (list $there "apps" (printf "%ss" (lower .)) "list watch" "") }}
      {{- end }}
      {{- if $.Values.rbac.readPods }}
        {{- $needs = append $needs (list $there "" "pods" "list watch" "") }}
        {{- if $.Values.rbac.readEvents }}
          {{- $needs = append $needs (list $there "" "events" "list watch" "") }}
        {{- end }}
      {{- end }}
      {{- if and $.Values.rbac.readHelmReleases (or .helmRelease (eq $plural "operatorstatuses")) }}
        {{- $needs = append $needs (list $there "" "secrets" "list watch" "") }}
      {{- end }}
    {{- end }}
    {{- range $related }}
      {{- $itsGroup := regexFind "^[^/]*/" .apiVersion | trimSuffix "/" }}
      {{- $itsName := .name | default "" | replace "{namespace}" $namespace | replace "{name}" $name }}
      {{- $itsName = ternary "" $itsName (regexMatch "[*{]" $itsName) }}
      {{- $its := ternary "*" $there (eq (.scope | default "") "Cluster") }}
      {{- $needs = append $needs (list $its $itsGroup (include "condctl.plural" .) "list watch" $itsName) }}
      {{- if and (eq .kind "Service") (not $itsGroup) }}
        {{- $needs = append $needs (list $there "discovery.k8s.io" "endpointslices" "list watch" "") }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if .Values.leaderElection.enabled }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "create" "") }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "get update" (include "condctl.fullname" .)) }}
{{- end }}
{{- if and $writes .Values.checkpoint.enabled }}
  {{- $parts := replace "NAME" (printf "%s-checkpoint" (include "condctl.fullname" .)) "NAME NAME-2 NAME-3 NAME-4" }}
  {{- $needs = append $needs (list $home "coordination.k8s.io" "leases" "create get update" $parts) }}
{{- end }}
{{- if and $writes .Values.heartbeat.enabled }}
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

{{- range $namespace, $rules := $byNamespace }}
{{- $name := printf "%s:%s" (include "condctl.fullname" $) $home }}
{{- if not (has $namespace (list $home "*")) }}
  {{- $name = printf "%s:%s" $name $namespace }}
{{- end }}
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
    name: {{ include "condctl.serviceAccountName" $ | quote }}
    namespace: {{ quote $home }}
{{- end }}
{{- end }}
