resources:
  - operatorstatuses.yaml
  - aggregated-roles.yaml
