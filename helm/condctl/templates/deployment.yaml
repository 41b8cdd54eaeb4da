{{- $standby := include "condctl.hasStandby" . }}
{{- if or .Values.standalone $standby }}
{{- if and (gt (int .Values.replicaCount) 1) (not (include "condctl.elects" .)) }}
{{- fail "more than one replica needs leaderElection.enabled" }}
{{- end }}
{{- $metadata := include "condctl.metadata" . | fromYaml }}
{{- $account := include "condctl.serviceAccountName" . }}
{{- $affinity := deepCopy .Values.affinity }}
{{- if $standby }}
  {{- $account = include "condctl.nameOf" (list . "standby") }}
  {{- $_ := set $metadata "name" $account }}
  {{- $_ := set $metadata.labels "condctl.io/standby" "true" }}
  {{- /* Most charts give the operator's pods the release's name, so that serves without podSelector. */}}
  {{- $others := list (dict "key" "app.kubernetes.io/name" "operator" "NotIn" "values" (list "condctl")) }}
  {{- $labels := .Values.podSelector | default (dict "app.kubernetes.io/instance" .Release.Name) }}
  {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $labels "matchExpressions" $others) }}
  {{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $term)) }}
  {{- $affinity = merge $affinity (dict "podAntiAffinity" $apart) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ ternary .Values.replicaCount 1 .Values.standalone }}
  selector:
    matchLabels:
      {{- include "condctl.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "condctl.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- include "condctl.checksum" . | nindent 8 }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ quote $account }}
      enableServiceLinks: false
      containers:
        - livenessProbe:
            httpGet: {path: /healthz, port: condctl}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: condctl}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "condctl.container" . | nindent 10 }}
      volumes:
        {{- include "condctl.volume" . | nindent 8 }}
      {{- include "condctl.placement" . | indent 6 }}
      {{- with $affinity }}
      affinity: {{ toJson . }}
      {{- end }}
{{- end }}
