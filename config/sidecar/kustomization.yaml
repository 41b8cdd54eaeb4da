# Adds condctl to the one Deployment of a kustomization, and grants its service account the rights.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../rbac
  - lease-name.yaml
configurations:
  - name-reference.yaml
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment
replacements:
  - source:
      kind: Deployment
      fieldPath: spec.template.spec.serviceAccountName
    targets:
      - select:
          kind: RoleBinding
          name: condctl
        fieldPaths:
          - subjects.0.name
