# Merge into argocd-cm. A replica is healthy when its head is ready, which means that it can answer.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.ray.io_RayCluster: |
    if obj.spec.suspend then
      return {status = "Suspended", message = "Waiting in its queue"}
    end
    local health = {status = "Progressing", message = "Waiting for the head to be ready"}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.type == "ReplicaFailure" and condition.status == "True" then
        return {status = "Degraded", message = condition.message}
      elseif condition.type == "HeadPodReady" and condition.status == "True" then
        health = {status = "Healthy", message = "Serving"}
      elseif condition.type == "HeadPodReady" and condition.reason == "CrashLoopBackOff" then
        health = {status = "Degraded", message = condition.message}
      end
    end
    return health
