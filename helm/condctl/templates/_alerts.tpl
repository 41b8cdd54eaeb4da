{{/* The parts that the alerts' expressions are built from. */}}

{{/* A Prometheus duration as whole seconds, and at least one. */}}
{{- define "condctl.seconds" -}}
{{- $total := 0 -}}
{{- $milliseconds := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 -}}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 -}}
{{- $total = add $total (mul (regexFind "[0-9]+" . | atoi) (get $milliseconds (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{- max 1 (div $total 1000) -}}
{{- end -}}

{{/* The names in condctl_target_labels, each with a comma in front. */}}
{{- define "condctl.targetLabels" -}}
{{- $keys := .Values.metricLabels | default list -}}
{{- $arguments := join " " (.Values.extraArgs | default list) -}}
{{- range regexFindAll "--metric-labels[= ][^ ]+" $arguments -1 -}}
{{- $keys = concat $keys (substr 16 -1 . | splitList ",") -}}
{{- end -}}
{{- range compact $keys | uniq }}, label_{{ regexReplaceAll "[^A-Za-z0-9]" . "_" }}{{ end -}}
{{- end -}}

{{/*
An expression with the target's own namespace. A Prometheus that overrides honorLabels, as
OpenShift's does, has moved that to exported_namespace.
*/}}
{{- define "condctl.own" -}}
label_replace({{ . }}, "namespace", "$1", "exported_namespace", "(.+)")
{{- end -}}

{{/*
The series of `.selector`, with no gap in a handover or a restart. A series that has gone stands for
the grace, unless its replica vouches that it is gone, or another replica reports on its target.
*/}}
{{- define "condctl.bridged" -}}
({{ include "condctl.own" .selector }} or ({{ include "condctl.own" (printf "last_over_time(%s[%s])" .selector .grace) }}
  unless on (job, instance) condctl_targets_complete{ {{- .job }}} == 1
  unless on (job, kind, namespace, name) {{ include "condctl.own" (printf "condctl_condition{%s}" .job) }}))
{{- end -}}

{{/*
`.expr`, with the label cause. That is the present one or, while the target is up for a moment, the
last. Each new cause makes a new alert, so `.expr` must keep its own time, and not leave it to `for`.
A fault that returns is Other until its pods are read, so that cause counts as `.doubt` seconds older.
*/}}
{{- define "condctl.withCause" -}}
{{- $target := "job, kind, namespace, name" -}}
{{- $cause := printf "condctl_target_cause{%s}" .job -}}
{{- $other := printf `timestamp(condctl_target_cause{%s, cause="Other"}) - %d` .job .doubt -}}
{{- $seen := printf "max by (%s, cause) (%s)" $target (include "condctl.own" (printf "%s or timestamp(%s)" $other $cause)) -}}
({{ .expr }})
* on ({{ $target }}) group_left (cause) sgn(topk by ({{ $target }}) (1,
  {{ $seen }} or max_over_time(({{ $seen }})[{{ .lookBack }}s:{{ .step }}s])
  or on ({{ $target }}) max by ({{ $target }}, cause) ({{ include "condctl.own" (printf "last_over_time(%s[%s])" $cause .grace) }})))
{{- end -}}

{{/*
1 for each condition that `.matchers` selects, written or not. The reason and the replica are left
out, so that neither a new reason nor a handover makes it a new alert.
*/}}
{{- define "condctl.conditionIs" -}}
{{- $each := "max by (job, kind, namespace, name, condition)" -}}
{{- $published := printf "condctl_condition{%s, %s}" .job .matchers -}}
{{- $unpublished := printf "condctl_condition_unpublished{%s, %s}" .job .matchers -}}
{{ $each }} ({{ include "condctl.bridged" (merge (dict "selector" $published) .) }}
or {{ include "condctl.bridged" (merge (dict "selector" $unpublished) .) }})
{{- end -}}

{{/* `.expr`, without the muted targets and with the labels that were chosen of the others.
OpenShift gives every alert its rule's namespace, so target_namespace repeats the target's. */}}
{{- define "condctl.forTargets" -}}
{{- $target := "job, kind, namespace, name" -}}
{{- $muted := include "condctl.bridged" (merge (dict "selector" (printf "condctl_target_muted{%s}" .job)) .) -}}
{{- $info := printf "condctl_target_labels{%s}" .job -}}
label_replace({{ if .targetLabels -}}
(({{ .expr }})
* on ({{ $target }}) group_left ({{ trimPrefix ", " .targetLabels }}) sgn(topk by ({{ $target }}) (1,
  max by ({{ $target }}{{ .targetLabels }}) ({{ include "condctl.own" (printf "%s * 2 or last_over_time(%s[%s])" $info $info .grace) }})))
or on ({{ $target }}, condition) ({{ .expr }}))
{{- else -}}
({{ .expr }})
{{- end }}
unless on ({{ $target }}) {{ $muted }}, "target_namespace", "$1", "namespace", "(.+)")
{{- end -}}

{{/* A template for Prometheus, which gives the reason of the condition that an alert is about. */}}
{{- define "condctl.reasonOf" -}}
{{- $own := printf "job=%%q,kind=%%q,name=%%q,condition=%%q%s" . -}}
{{- $query := printf "{__name__=~\"condctl_condition(_unpublished)?\",%%s=%%q,%s}" $own -}}
{{- $label := "{{ $label := `namespace` }}{{ if printf `condctl_condition{job=%q,exported_namespace=%q,exported_namespace!=\"\"}` $labels.job $labels.target_namespace | query }}{{ $label = `exported_namespace` }}{{ end }}" -}}
{{- $head := printf "{{ $series := printf `%s` $label $labels.target_namespace $labels.job $labels.kind $labels.name $labels.condition }}" $query -}}
{{ $label }}{{ $head }}{{ "{{ with printf `%s or last_over_time(%s[15m])` $series $series | query }}{{ . | first | label `reason` }}{{ else }}unknown{{ end }}" }}
{{- end -}}
