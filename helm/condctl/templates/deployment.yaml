{{- if .Values.standalone }}
{{- if and (gt (int .Values.replicaCount) 1) (not .Values.leaderElection.enabled) }}
{{- fail "more than one replica needs leaderElection.enabled" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "condctl.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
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
      serviceAccountName: {{ include "condctl.serviceAccountName" . | quote }}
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
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
{{- end }}
