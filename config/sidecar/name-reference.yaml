# This has kustomize rename the values in lease-name.yaml whenever it renames what they stand for.
nameReference:
  - kind: Role
    fieldSpecs:
      - kind: ConfigMap
        path: data/CONDCTL_LEADER_ELECT_RESOURCE_NAME
  - kind: Deployment
    fieldSpecs:
      - kind: ConfigMap
        path: data/CONDCTL_OPERATOR
