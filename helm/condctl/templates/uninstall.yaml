{{- /*
The Job runs `condctl release`, which waits for the install's pods to stop. If the output of
`helm template` is applied, the Job runs beside the install. It then finds the install's workload,
even before that has a pod, and removes nothing.

Its rights cover only the present targets. It names what it cannot remove of an earlier rule, and
fails. Helm then prints its log, and finishes the uninstall.
*/}}
{{- if and .Values.uninstall.enabled .Values.rbac.create }}
{{- $home := .Release.Namespace }}
{{- $name := include "condctl.nameOf" (list . "release") }}
{{- $rights := list }}
{{- range include "condctl.targets" . | fromJsonArray }}
  {{- $place := include "condctl.place" (dict "rule" . "home" $home) | fromJsonArray }}
  {{- $to := dig "write" "to" "target" . }}
  {{- if ne $to "metrics" }}
    {{- $rights = append $rights (concat $place (list "get list" (.name | default ""))) }}
  {{- end }}
  {{- if eq $to "OperatorStatus" }}
    {{- $rights = append $rights (list (.namespace | default $home) "condctl.io" "operatorstatuses" "list delete" "") }}
  {{- else if eq $to "target" }}
    {{- $status := printf "%s%s" (last $place) (ternary "/status" "" (dig "subresource" true .)) }}
    {{- $rights = append $rights (concat (initial $place) (list $status "patch" (.name | default ""))) }}
  {{- end }}
{{- end }}
{{- if $rights }}
{{- $leases := printf "%s %s condctl-heartbeat" (include "condctl.fullname" .) (include "condctl.checkpoints" .) }}
{{- $rights = append $rights (list $home "coordination.k8s.io" "leases" "get update delete" $leases) }}
{{- $rights = append $rights (list $home "" "pods" "list" "") }}
{{- range list "deployments" "statefulsets" "daemonsets" }}
  {{- $rights = append $rights (list $home "apps" . "list" "") }}
{{- end }}
{{- /*
The heartbeats of other namespaces say which targets another install keeps. Reading them all takes a
ClusterRole, so the Job asks for one only if the chart needs cluster rights anyway.
*/}}
{{- if .Values.crds.enabled }}
  {{- $rights = append $rights (list "*" "coordination.k8s.io" "leases" "get list" "condctl-heartbeat") }}
{{- end }}
{{- range $rights }}
  {{- $rights = append $rights (list (first .) "coordination.k8s.io" "leases" "get list" "condctl-heartbeat") }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $metadata := merge (dict "name" $name "annotations" $hook) (include "condctl.metadata" . | fromYaml) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- include "condctl.roles" (dict "root" . "name" $name "rights" $rights "accounts" (list $name) "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- merge (dict "annotations" (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed")) $metadata | toYaml | nindent 2 }}
spec:
  activeDeadlineSeconds: {{ .Values.uninstall.timeoutSeconds }}
  backoffLimit: 2
  template:
    metadata:
      {{- with .Values.podLabels }}
      labels: {{ toJson . }}
      {{- end }}
      annotations:
        {{- merge (dict "condctl.io/config" (include "condctl.config" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      restartPolicy: Never
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: condctl
          image: {{ include "condctl.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [release, {{ include "condctl.fullname" . | quote }}, --config=/etc/condctl/config.yaml, --leader-elect]
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: condctl-config, mountPath: /etc/condctl, readOnly: true}
      volumes:
        - name: condctl-config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  fieldPath: metadata.annotations['condctl.io/config']
      {{- include "condctl.placement" . | indent 6 }}
{{- end }}
{{- end }}
