{{- if .Values.prometheusRule.enabled }}
{{- $v := .Values.prometheusRule }}
{{- $job := printf "job=%q" (include "condctl.job" .) }}
{{- /* Without the reason and the pod, so that neither a new reason nor a failover restarts `for`. */}}
{{- $each := "max by (job, kind, namespace, name, condition)" }}
{{- $target := "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "condctl.metadata" . | nindent 2 }}
    {{- with $v.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: condctl
      rules:
        - alert: CondctlTargetUnavailable
          expr: {{ $each }} (condctl_condition{ {{- $job }}, condition=~".*Available", status="False", reason!="ScaledToZero"})
          for: {{ $v.unavailableFor }}
          labels: {severity: critical}
          annotations:
            summary: "{{ $target }} has been unavailable for {{ $v.unavailableFor }}"
            runbook_url: {{ $v.runbookUrl }}#condctltargetunavailable
        - alert: CondctlTargetDegraded
          expr: {{ $each }} (condctl_condition{ {{- $job }}, condition=~".*Degraded", status="True"})
          for: {{ $v.degradedFor }}
          labels: {severity: warning}
          annotations:
            summary: "{{ $target }} has been degraded for {{ $v.degradedFor }}"
            runbook_url: {{ $v.runbookUrl }}#condctltargetdegraded
        - alert: CondctlTargetFlapping
          expr: {{ $each }} (changes(condctl_condition_last_transition_timestamp_seconds{ {{- $job }}, condition=~".*(Available|Degraded)"}[{{ $v.flappingWindow }}])) >= {{ $v.flappingTransitions }}
          labels: {severity: warning}
          annotations:
            summary: "{{ $target }} keeps changing {{ "{{ $labels.condition }}" }}"
            runbook_url: {{ $v.runbookUrl }}#condctltargetflapping
        - alert: CondctlTargetProgressingTooLong
          expr: {{ $each }} (condctl_condition{ {{- $job }}, condition=~".*Progressing", status="True"})
          for: {{ $v.progressingFor }}
          labels: {severity: warning}
          annotations:
            summary: "{{ $target }} has been rolling out for {{ $v.progressingFor }}"
            runbook_url: {{ $v.runbookUrl }}#condctltargetprogressingtoolong
        - alert: CondctlStatusWritesFailing
          expr: sum by (job) (rate(condctl_status_writes_total{ {{- $job }}, result="error"}[5m])) > 0
          for: {{ $v.writesFailingFor }}
          labels: {severity: warning}
          annotations:
            summary: condctl cannot write some conditions, so they may be out of date
            runbook_url: {{ $v.runbookUrl }}#condctlstatuswritesfailing
        - alert: CondctlStatusFoughtOver
          expr: sum by (job, kind) (increase(condctl_status_repairs_total{ {{- $job }}}[{{ $v.repairsWindow }}])) > {{ $v.repairs }}
          labels: {severity: warning}
          annotations:
            summary: "Another writer keeps erasing condctl's conditions on {{ "{{ $labels.kind }}" }}"
            runbook_url: {{ $v.runbookUrl }}#condctlstatusfoughtover
        - alert: CondctlWatchStale
          expr: time() - min by (job, resource) (condctl_watch_last_contact_timestamp_seconds{ {{- $job }}}) > {{ $v.staleAfterSeconds }}
          labels: {severity: warning}
          annotations:
            summary: "condctl cannot see {{ "{{ $labels.resource }}" }}, so conditions may be out of date"
            runbook_url: {{ $v.runbookUrl }}#condctlwatchstale
        - alert: CondctlAbsent
          expr: absent(condctl_build_info{ {{- $job }}})
          for: {{ $v.absentFor }}
          labels: {severity: critical}
          annotations:
            summary: No condctl is being scraped, so conditions may be out of date
            runbook_url: {{ $v.runbookUrl }}#condctlabsent
        - alert: CondctlLeaderless
          expr: max by (job, name) (leader_election_master_status{ {{- $job }}}) == 0
          for: {{ $v.leaderlessFor }}
          labels: {severity: critical}
          annotations:
            summary: No condctl replica holds the Lease, so nothing is written
            runbook_url: {{ $v.runbookUrl }}#condctlleaderless
{{- end }}
