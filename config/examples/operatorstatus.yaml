# Judges the Deployments labelled app.kubernetes.io/instance=shop in its namespace.
apiVersion: condctl.io/v1alpha1
kind: OperatorStatus
metadata:
  name: shop
