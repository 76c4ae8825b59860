# Argo CD runs the chart's hooks itself: the planner and the rollout before the sync, the wait after.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: qwen
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: models
  source:
    repoURL: registry.example.com/charts
    chart: davit
    targetRevision: 0.1.0
    helm:
      valuesObject:
        image:
          repository: registry.example.com/davit
        model:
          name: Qwen/Qwen3-8B
        pools:
          l40s:
            gpu: L40S
        replicas: 2
        hooks:
          keepFailed: true
  syncPolicy:
    automated:
      prune: true
    syncOptions: [CreateNamespace=true]
