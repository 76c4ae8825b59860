# Applies the folder that holds release.yaml, and keeps watching each replica's head.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: models
  namespace: flux-system
spec:
  interval: 10m
  timeout: 2h
  path: ./models
  prune: true
  sourceRef:
    kind: GitRepository
    name: flux-system
  healthChecks:
    - {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, namespace: models, name: qwen}
    - {apiVersion: ray.io/v1, kind: RayCluster, namespace: models, name: qwen-0}
    - {apiVersion: ray.io/v1, kind: RayCluster, namespace: models, name: qwen-1}
  healthCheckExprs:
    - apiVersion: ray.io/v1
      kind: RayCluster
      current: status.conditions.exists(c, c.type == 'HeadPodReady' && c.status == 'True')
      failed: status.conditions.exists(c, c.type == 'ReplicaFailure' && c.status == 'True')
