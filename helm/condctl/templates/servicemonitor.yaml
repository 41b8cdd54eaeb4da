{{- if .Values.serviceMonitor.enabled }}
{{- if not (or .Values.standalone .Values.podSelector) }}
{{- fail "serviceMonitor.enabled with standalone: false needs podSelector" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "condctl.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "condctl.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The namespace label is the target's, and must not be replaced by condctl's own.
      honorLabels: true
      relabelings:
        - targetLabel: job
          replacement: {{ include "condctl.job" . | quote }}
{{- end }}
