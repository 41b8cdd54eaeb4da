# This has kustomize rename the Lease in lease-name.yaml whenever it renames the Role.
nameReference:
  - kind: Role
    fieldSpecs:
      - kind: ConfigMap
        path: data/CONDCTL_LEADER_ELECT_RESOURCE_NAME
