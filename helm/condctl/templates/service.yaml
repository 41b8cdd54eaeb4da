{{- $selectors := dict }}
{{- $own := include "condctl.selectorLabels" . | fromYaml }}
{{- with ternary $own .Values.podSelector .Values.standalone }}
  {{- $_ := set $selectors (include "condctl.serviceName" $) . }}
{{- end }}
{{- if include "condctl.hasStandby" . }}
  {{- $_ := set $selectors (include "condctl.nameOf" (list . "standby")) $own }}
{{- end }}
{{- range $name, $selector := $selectors }}
---
apiVersion: v1
kind: Service
metadata:
  {{- set (include "condctl.metadata" $ | fromYaml) "name" $name | toYaml | nindent 2 }}
spec:
  clusterIP: None
  # A replica with a stale watch is not ready, and its metrics are the ones that say so.
  publishNotReadyAddresses: true
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - name: metrics
      port: {{ $.Values.port }}
{{- end }}
