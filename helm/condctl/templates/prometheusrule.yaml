{{- if .Values.prometheusRule.enabled }}
{{- $v := .Values.prometheusRule }}
{{- $job := printf "job=%q" (include "condctl.job" .) }}
{{- $base := dict "job" $job "grace" $v.handoverGrace "targetLabels" (include "condctl.targetLabels" .) }}
{{- $target := "{{ $labels.kind }} {{ with $labels.target_namespace }}{{ . }}/{{ end }}{{ $labels.name }}" }}
{{- $explain := "kubectl condctl explain {{ $labels.kind }}/{{ $labels.name }}{{ with $labels.target_namespace }} -n {{ . }}{{ end }}" }}
{{- $selector := list }}
{{- range $key, $value := ternary (include "condctl.selectorLabels" . | fromYaml) .Values.podSelector .Values.standalone }}
  {{- $selector = append $selector (printf "%s=%s" $key $value) }}
{{- end }}
{{- $pods := printf "kubectl get pods -n %s" .Release.Namespace }}
{{- $logs := $pods }}
{{- with join "," $selector }}
  {{- $pods = printf "%s -l %s" $pods . }}
  {{- $logs = printf "kubectl logs -n %s -l %s -c condctl --tail=50" $.Release.Namespace . }}
{{- end }}
{{- $alerts := list }}

{{- /*
A crash loop is up for a moment now and then, which would restart a `for`. So this adds up the time
that a target was down: unavailableFor in the last twice that. It ends after a third of that up.
condctl itself leaves out what is routine.
*/}}
{{- $down := printf "max by (job, kind, namespace, name, condition) %s" (include "condctl.bridged" (merge (dict "selector" (printf "condctl_target_outage{%s}" $job)) $base)) }}
{{- $for := include "condctl.seconds" $v.unavailableFor | atoi }}
{{- $step := max 1 (div $for 30) }}
{{- /* An alert that looks back in time ends once its target is gone, suspended or being deleted. */}}
{{- $present := include "condctl.conditionIs" (merge (dict "matchers" `condition=~".*(Available|Degraded)"`) $base) }}
{{- $present = printf "(%s unless on (job, kind, namespace, name) %s)" $present (include "condctl.own" (printf `condctl_condition{%s, reason=~"Deleting|Suspended"}` $job)) }}
{{- $grace := include "condctl.seconds" $v.handoverGrace | atoi }}
{{- $alerts = append $alerts (dict "alert" "CondctlTargetUnavailable" "severity" "critical" "ofTarget" `,status="False"` "lookBack" (add $for $grace) "doubt" $for "step" $step
  "expr" (printf "count_over_time((%s)[%ds:%ds]) >= %d\nand last_over_time((%s)[%ds:%ds])\nand on (job, kind, namespace, name) %s" $down (mul 2 $for) $step (max 2 (div $for $step)) $down (max 2 (div $for 3)) $step $present)
  "summary" (printf "%s has been unavailable for %s" $target $v.unavailableFor)) }}
{{- $degraded := include "condctl.conditionIs" (merge (dict "matchers" `condition=~".*Degraded", status="True", reason!="OperatorUnavailable"`) $base) }}
{{- $for = include "condctl.seconds" $v.degradedFor | atoi }}
{{- $step = max 1 (div $for 30) }}
{{- $alerts = append $alerts (dict "alert" "CondctlTargetDegraded" "ofTarget" `,status="True"` "lookBack" (add $step $grace) "doubt" $step "step" (max 1 (div $grace 30))
  "expr" (printf "count_over_time((%s)[%ds:%ds]) >= %d\nand %s" $degraded $for $step (div $for $step) $degraded)
  "summary" (printf "%s has been degraded for %s" $target $v.degradedFor)) }}
{{- /* Every target says this at once, and it has already lasted for degradedAfter. */}}
{{- $orphaned := `condition=~".*Degraded", status="True", reason="OperatorUnavailable"` }}
{{- $alerts = append $alerts (dict "alert" "CondctlOperatorUnavailable" "severity" "critical" "for" $v.operatorUnavailableFor
  "expr" (printf "count by (job) (%s)" (include "condctl.conditionIs" (merge (dict "matchers" $orphaned) $base)))
  "summary" "The operator has no pod that works, so nothing reconciles its resources"
  "reason" "OperatorUnavailable" "command" (printf "kubectl condctl status all -n %s" .Release.Namespace)) }}
{{- $alerts = append $alerts (dict "alert" "CondctlTargetUnknown" "for" $v.unknownFor "ofTarget" `,status="Unknown"`
  "expr" (include "condctl.conditionIs" (merge (dict "matchers" `condition=~".*Degraded", status="Unknown", reason!="NoWorkloads"`) $base))
  "summary" (printf "%s has not been judged for %s" $target $v.unknownFor)) }}
{{- $times := include "condctl.own" (printf `condctl_condition_last_transition_timestamp_seconds{%s, condition=~".*(Available|Degraded)"}` $job) }}
{{- $alerts = append $alerts (dict "alert" "CondctlTargetFlapping" "ofTarget" `,reason!="AsExpected"`
  "expr" (printf "changes((max by (job, kind, namespace, name, condition) (%s))[%s:]) >= %d\nand on (job, kind, namespace, name) %s\nunless on (job, kind, namespace, name, condition) %s" $times $v.flappingWindow (int $v.flappingTransitions) $present (include "condctl.own" (printf "last_over_time(condctl_condition{%s, %s}[%s])" $job $orphaned $v.flappingWindow)))
  "summary" (printf "%s keeps changing {{ $labels.condition }}" $target)) }}
{{- $alerts = append $alerts (dict "alert" "CondctlTargetProgressingTooLong" "for" $v.progressingFor "ofTarget" `,status="True"`
  "expr" (include "condctl.conditionIs" (merge (dict "matchers" `condition=~".*Progressing", status="True"`) $base))
  "summary" (printf "%s has been rolling out for %s" $target $v.progressingFor)) }}

{{- $alerts = append $alerts (dict "alert" "CondctlStatusWritesFailing" "for" $v.writesFailingFor
  "expr" (printf "sum by (job) (rate(condctl_status_writes_total{%s, result=\"error\"}[5m])) > 0\nor count by (job) %s" $job (include "condctl.bridged" (merge (dict "selector" (printf "condctl_condition_unpublished{%s}" $job)) $base)))
  "summary" "condctl cannot write some conditions, so they may be out of date"
  "reason" "The API server, a webhook or the CRD's schema refuses or strips them") }}
{{- $alerts = append $alerts (dict "alert" "CondctlStatusFoughtOver"
  "expr" (printf "sum by (job, kind) (increase(condctl_status_repairs_total{%s}[%s])) > %d" $job $v.repairsWindow (int $v.repairs))
  "summary" "Another writer keeps erasing condctl's conditions on {{ $labels.kind }}"
  "reason" "An operator replaces the whole list, or a second condctl has another config"
  "command" "kubectl get events -A --field-selector reason=ConditionsOverwritten") }}
{{- $alerts = append $alerts (dict "alert" "CondctlWatchStale"
  "expr" (printf "time() - min by (job, resource) (condctl_watch_last_contact_timestamp_seconds{%s}) > %d" $job (int $v.staleAfterSeconds))
  "summary" "condctl cannot see {{ $labels.resource }}, so conditions may be out of date"
  "reason" "Its watch of {{ $labels.resource }} has been down for {{ $value | humanizeDuration }}") }}
{{- $alerts = append $alerts (dict "alert" "CondctlTargetsStale" "for" $v.unknownFor
  "expr" (printf "count by (job, kind) (condctl_target_stale{%s})\nunless on (job) ALERTS{%s, alertname=~\"CondctlWatchStale|CondctlStatusWritesFailing\"}" $job $job)
  "summary" "condctl is not keeping the conditions of {{ $value }} {{ $labels.kind }}"
  "reason" "Two rules select the same object, or it causes an internal error"
  "command" "kubectl condctl status {{ $labels.kind }} -A") }}
{{- $alerts = append $alerts (dict "alert" "CondctlCannotStart" "severity" "critical" "for" $v.misconfiguredFor
  "expr" (printf "max by (job) (condctl_start_failure{%s})" $job)
  "summary" "A condctl sidecar cannot start, so it keeps no conditions"
  "reason" "{{ with printf `condctl_start_failure{job=%q}` $labels.job | query }}{{ . | first | label `error` }}{{ end }}") }}
{{- $alerts = append $alerts (dict "alert" "CondctlConfigNotReloaded" "for" $v.misconfiguredFor
  "expr" (printf "min by (job) (condctl_config_last_reload_successful{%s} unless on (job, instance) condctl_start_failure{%s}) == 0" $job $job)
  "summary" "condctl cannot use its config file, and will not survive a restart"
  "reason" "The file is broken or gone, so an older config is in force") }}
{{- $alerts = append $alerts (dict "alert" "CondctlAbsent" "severity" "critical" "for" $v.absentFor
  "expr" (printf "absent(condctl_build_info{%s})" $job)
  "summary" "No condctl is being scraped, so conditions may be out of date"
  "reason" "Its pod is down, or Prometheus does not reach it" "command" $pods) }}
{{- $alerts = append $alerts (dict "alert" "CondctlLeaderless" "severity" "critical" "for" $v.leaderlessFor
  "expr" (printf "max by (job, name) (leader_election_master_status{%s}) == 0" $job)
  "summary" "No condctl replica holds the Lease, so nothing is written"
  "reason" "The replicas cannot take or renew the Lease {{ $labels.name }}") }}

{{- $names := list }}
{{- $rules := list }}
{{- range $alerts }}
  {{- $names = append $names .alert }}
  {{- $own := get $v.rules .alert | default dict }}
  {{- $expr := .expr }}
  {{- $reason := .reason }}
  {{- $command := .command | default $logs }}
  {{- if .lookBack }}
    {{- $expr = include "condctl.withCause" (merge (pick . "expr" "lookBack" "doubt" "step") $base) }}
  {{- end }}
  {{- if .ofTarget }}
    {{- $expr = include "condctl.forTargets" (merge (dict "expr" $expr) $base) }}
    {{- $reason = include "condctl.reasonOf" .ofTarget }}
    {{- $command = $explain }}
  {{- end }}
  {{- $annotations := dict "summary" .summary "description" (printf "Reason: %s. Run: %s" $reason $command) }}
  {{- if regexMatch "^https?://" ($v.runbookUrl | default "") }}
    {{- $_ := set $annotations "runbook_url" (printf "%s#%s" $v.runbookUrl (lower .alert)) }}
  {{- end }}
  {{- $labels := merge (pick $own "severity") ($own.labels | default dict) (dict "severity" (.severity | default "warning")) }}
  {{- if dig "enabled" true $own }}
    {{- $rules = append $rules (merge (dict "expr" $expr "labels" $labels "annotations" $annotations) (pick . "alert" "for")) }}
  {{- end }}
{{- end }}
{{- range $name, $_ := $v.rules }}
  {{- if not (has $name $names) }}
    {{- fail (printf "prometheusRule.rules: there is no alert %s; expected one of %s" $name (join ", " $names)) }}
  {{- end }}
{{- end }}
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
        {{- toYaml $rules | nindent 8 }}
{{- end }}
