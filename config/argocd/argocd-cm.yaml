# Merge into argocd-cm. For your own kind, copy the entry under the key ...health.GROUP_Kind.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.condctl.io_OperatorStatus: |
    local found = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      found[condition.type] = condition
    end
    local available, progressing, degraded = found.Available, found.Progressing, found.Degraded
    -- Some CRDs keep observedGeneration as text.
    local generation = obj.metadata.generation or 0
    if not (available and progressing and degraded)
        or (tonumber(available.observedGeneration or "") or generation) < generation then
      return {status = "Progressing", message = "Waiting for condctl"}
    end
    if degraded.status == "True" or degraded.reason == "InvalidSpec" then
      return {status = "Degraded", message = degraded.message}
    end
    if progressing.status == "True" then
      return {status = "Progressing", message = progressing.message}
    end
    if progressing.reason == "Paused" or progressing.reason == "AwaitingPodDeletion"
        or progressing.reason == "Suspended" then
      return {status = "Suspended", message = progressing.message}
    end
    -- Too few replicas for minAvailable is no fault of a pod's, so it never turns Degraded by itself.
    if available.reason == "BelowMinimumAvailable" and progressing.reason ~= "Scaling" then
      return {status = "Degraded", message = available.message}
    end
    if degraded.reason == "Unreadable" then
      return {status = "Unknown", message = degraded.message}
    end
    -- A need that is not met, or a deletion, shows only in Ready.
    if found.Ready and found.Ready.status == "False" then
      return {status = "Progressing", message = found.Ready.message}
    end
    if available.status == "True" or available.reason == "ScaledToZero" then
      return {status = "Healthy", message = available.message}
    end
    if available.status == "Unknown" then
      return {status = "Unknown", message = available.message}
    end
    -- Unavailable, but not yet for long enough to be Degraded.
    return {status = "Progressing", message = available.message}
