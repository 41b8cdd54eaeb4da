# dask-kubernetes makes one Deployment for each worker, and its CRD has no place for conditions.
apiVersion: condctl.io/v1alpha1
kind: Config
targets:
  - apiVersion: kubernetes.dask.org/v1
    kind: DaskCluster
    workloads:
      - name: "{name}-scheduler"
      - owned: true
        through: [{apiVersion: kubernetes.dask.org/v1, kind: DaskWorkerGroup}]
        pool: true
        # Leave this out if an autoscaler, or a second worker group, sets the number of workers.
        desired: spec.worker.replicas
    # The operator can leave status.phase at Pending for ever, which `condctl wait` would wait for.
    conditions: {include: []}
    write:
      to: OperatorStatus
