resources:
  - operatorstatuses.yaml
