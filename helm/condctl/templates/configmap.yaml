apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "condctl.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "condctl.config" . | nindent 4 }}
