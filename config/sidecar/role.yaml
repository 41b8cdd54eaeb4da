# What `condctl run --leader-elect` needs to serve OperatorStatus objects in its own
# namespace. For any other config, `condctl rbac` prints the rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: condctl
rules:
  - apiGroups: [condctl.io]
    resources: [operatorstatuses]
    verbs: [get, list, watch]
  - apiGroups: [condctl.io]
    resources: [operatorstatuses/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list, watch]
  # For the election's Lease, the heartbeat's, and those that hold the checkpoint.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: condctl
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: condctl
subjects:
  - kind: ServiceAccount
    name: condctl
