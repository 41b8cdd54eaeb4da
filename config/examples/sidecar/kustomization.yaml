# An operator with condctl as its sidecar, reporting on an OperatorStatus. Install ../../crd first.
resources:
  - operator.yaml
components:
  - ../../sidecar
images:
  - name: condctl
    newName: registry.example.com/condctl
configMapGenerator:
  - name: condctl
    literals:
      - CONDCTL_TARGET=operatorstatuses.condctl.io/widget-operator
