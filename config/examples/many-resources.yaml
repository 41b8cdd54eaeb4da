# An operator with many resources: every Widget in the cluster, judged by what was made for it.
apiVersion: condctl.io/v1alpha1
kind: Config
targets:
  - apiVersion: example.com/v1
    kind: Widget
    namespace: "*"
    workloads:
      - owned: true
      - kind: StatefulSet
        name: "{name}-db"
        policy:
          minAvailable: 2
      - selector: "app.kubernetes.io/instance={name},app.kubernetes.io/component=exporter"
        optional: true
    policy:
      degradedAfter: 5m
    conditions:
      kstatus: true
