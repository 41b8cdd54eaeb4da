apiVersion: v2
name: condctl
description: Keeps Available, Progressing and Degraded right on any operator's resource
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
dependencies:
  - name: crds
    version: 0.3.0
    condition: crds.enabled
