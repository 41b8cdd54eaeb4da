apiVersion: v1
kind: ServiceAccount
metadata:
  name: widget-operator
---
apiVersion: condctl.io/v1alpha1
kind: OperatorStatus
metadata:
  name: widget-operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: widget-operator
  labels:
    app.kubernetes.io/instance: widget-operator
spec:
  selector:
    matchLabels:
      app: widget-operator
  template:
    metadata:
      labels:
        app: widget-operator
    spec:
      serviceAccountName: widget-operator
      containers:
        - name: operator
          image: registry.example.com/widget-operator:1.0
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
