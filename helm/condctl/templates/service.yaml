{{- if or .Values.standalone .Values.podSelector }}
apiVersion: v1
kind: Service
metadata:
  {{- set (include "condctl.metadata" . | fromYaml) "name" (include "condctl.serviceName" .) | toYaml | nindent 2 }}
spec:
  clusterIP: None
  # A replica with a stale watch is not ready, and its metrics are the ones that say so.
  publishNotReadyAddresses: true
  selector:
    {{- ternary (include "condctl.selectorLabels" .) (toYaml .Values.podSelector) .Values.standalone | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.port }}
{{- end }}
