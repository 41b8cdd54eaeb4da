# An OpenShift ClusterOperator. It is cluster-scoped, so each workload names its namespace.
apiVersion: condctl.io/v1alpha1
kind: Config
targets:
  - apiVersion: config.openshift.io/v1
    kind: ClusterOperator
    name: widgets
    workloads:
      - name: widget-controller
        # OpenShift's upgrades wait for the version of this name.
        versionName: operator
        namespace: openshift-widgets
      - kind: DaemonSet
        name: widget-agent
        namespace: openshift-widgets
    write:
      versions: true
      # The field manager that set these conditions before condctl did.
      adoptFrom: [widget-operator]
