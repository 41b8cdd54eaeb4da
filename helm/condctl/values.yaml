# Rules as in the config file. None means every OperatorStatus in the release's namespace.
# A rule may have three more keys here, which only shape the RBAC:
#   resource: octopi         the plural, where it is not the usual one
#   scope: Cluster           for a cluster-scoped kind
#   subresource: false       for a kind with no status subresource
# An entry in `needs` or `through` may have the first two.
targets: []
# Each kind's own rule, as in the config file.
health: []

# The kinds of workload that a rule covers if it names none, and that OperatorStatus objects may have.
workloadKinds: [Deployment, StatefulSet, DaemonSet]
# The kinds that they may name in `needs` or `through`, such as Job.batch or Secret.
needKinds: []

# false leaves out the Deployment, for a chart that includes condctl as a sidecar.
standalone: true
# With standalone: false, the labels of the pods that hold the sidecar. They get a Service.
podSelector: {}
# With standalone: false, one more replica outside the operator's pod, under an account of its own.
# It takes over when that pod is gone. The keys from podAnnotations to affinity are for its pod.
standby:
  enabled: true
# The operator's own workload, as in the config file. A sidecar finds it, unless this is false.
#   operator: {name: widget-operator}

# false leaves out the OperatorStatus CRD, and the ClusterRoles that add it and the heartbeat to
# view and edit. They take a cluster right to install.
crds:
  enabled: true
# After helm uninstall, a Job removes the conditions and the Leases. It needs rbac.create.
uninstall:
  enabled: true
  # Helm waits no longer than this for it. The Job first waits for condctl's pods to stop and for
  # their last heartbeat to expire, so allow for their termination grace period and 45 s more.
  timeoutSeconds: 180

image:
  # No image is published: build the Dockerfile and push it to your registry.
  repository: condctl
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123…, which then decides what is pulled.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 1
# With a standby there is always an election.
leaderElection:
  enabled: true
# What condctl knows, kept in Leases of its own so that a restart changes nothing.
checkpoint:
  enabled: true
# A Lease that lets `kubectl condctl status` tell current conditions from stale ones.
heartbeat:
  enabled: true
# Labels of the targets, such as team. Each goes into a metric and the alerts, as label_team.
metricLabels: []
logLevel: info
port: 9753
extraArgs: []
extraEnv: []

# The request covers 10,000 targets with 30,000 failing pods (docs/performance.md), so that a node
# under pressure evicts other pods first. Up to 1,000 targets, 128Mi is enough.
resources:
  requests:
    cpu: 10m
    memory: 368Mi
  limits:
    memory: 416Mi

securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

serviceAccount:
  create: true
  # Default: the release's name. For a sidecar, the operator's account, with create: false.
  # It may be a template, such as "{{ .Release.Name }}-operator".
  name: ""
rbac:
  create: true
  # Without it, Degraded names no cause, a slow crash loop is missed, and a long drain or a tainted
  # node can look like a fault.
  readPods: true
  # Without it, Degraded does not name a failing liveness probe, or a volume's missing source.
  readEvents: true
  # Tells a workload that `helm upgrade` removed from one that was lost, by Helm's own record.
  # true is for Secrets, and needs allowSecrets. With HELM_DRIVER=configmap, set it to configmap.
  readHelmReleases: false
  # condctl fetches only a Secret's metadata, but Kubernetes grants that only with its data. So a
  # right to Secrets that is not limited by name is refused unless this is true.
  allowSecrets: false

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

prometheusRule:
  enabled: false
  labels: {}
  # The job label of condctl's metrics. Default: NAMESPACE/NAME, which the ServiceMonitor sets.
  job: ""
  # Where you serve docs/runbook.md, with http:// or https://. Each alert then links to its entry.
  runbookUrl: ""
  # Settings for single alerts, by name:
  #   CondctlTargetFlapping: {enabled: false}
  #   CondctlTargetDegraded: {severity: critical, labels: {page: office-hours}}
  rules: {}
  # For how long a target's alerts go by its last series while no replica reports on it.
  handoverGrace: 5m
  # A first install, a rollout, a wake from zero and a drain do not count, within their deadline.
  unavailableFor: 90s
  degradedFor: 30m
  operatorUnavailableFor: 5m
  unknownFor: 10m
  progressingFor: 1h
  flappingWindow: 30m
  flappingTransitions: 6
  writesFailingFor: 10m
  repairsWindow: 15m
  repairs: 10
  staleAfterSeconds: 300
  absentFor: 5m
  leaderlessFor: 5m
  misconfiguredFor: 5m
