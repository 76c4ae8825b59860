apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: davit
  namespace: models
spec:
  interval: 1h
  url: oci://registry.example.com/charts/davit
  ref:
    tag: 0.1.0
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: qwen
  namespace: models
spec:
  interval: 10m
  # Long enough for every replica to start, one after the other.
  timeout: 2h
  chartRef:
    kind: OCIRepository
    name: davit
  # The chart's hooks do the waiting, so the release is Ready only once the model answers.
  install:
    disableWait: true
  upgrade:
    disableWait: true
    remediation:
      remediateLastFailure: true
  rollback:
    disableWait: true
  test:
    enable: true
  values:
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
