# Only model.name and one pool are required. docs/values.md describes every key.

model: {}
#  name: Qwen/Qwen3-8B
#  revision: main
#  servedName: qwen
#  maxModelLen: 32768

# Groups of equal GPU nodes. A pool can also have its own nodeSelector, tolerations, affinity,
# runtimeClassName, resources, shmSize and podAnnotations.
pools: {}
#  h100:
#    gpu: H100-80GB
#    nodes: 2
#    gpusPerNode: 8
#    gpuResource: nvidia.com/gpu
#    rdma: {resource: rdma/ib, count: 1}

# tensor, pipeline and data are worked out unless set.
parallelism: {}
# Caps for each GPU: utilization or limit, and kvCache.
memory: {}
# Independent copies, each on its own set of the pools' nodes.
replicas: 1
vllm:
  # Any other `vllm serve` flag, such as max-num-seqs: 100.
  args: {}
  env: {}
# More engines on the same GPUs: name -> {model, memory, vllm, port}.
colocated: {}

port: 8000
statusPort: 9400
ray:
  port: 6379
startup:
  # The budget for a start, download included. It sets the start-up probe and vLLM's timeouts.
  timeoutSeconds: 1800
shutdown:
  # How long a stopping head still takes requests, while the Service drops it.
  delaySeconds: 5
  # How long running requests then have to finish.
  graceSeconds: 120
# maxRestarts, hangSeconds and nodeTimeoutSeconds.
recovery: {}

image:
  # Build and push your own: docs/image.md. Also tag, or digest.
  repository: davit
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Set secretName to a Secret of yours. Without an API key the model is open to whoever reaches it.
hfToken:
  key: token
apiKey:
  key: token

# One of size (a new claim, kept on uninstall), existingClaim and hostPath.
# Without any, each new pod downloads the model again.
cache: {}

# For every pool.
nodeSelector: {}
tolerations: []
affinity: {}
resources:
  requests: {}
  limits: {}

service:
  type: ClusterIP
  annotations: {}
ingress:
  # Also className, host and tlsSecretName.
  enabled: false
  annotations: {}
httpRoute:
  enabled: false
  parentRefs: []
  hostnames: []
  timeout: 0s
  annotations: {}
networkPolicy:
  enabled: true
  clients: []
  monitoring: []

serviceAccount:
  annotations: {}
# Also kueueQueue, volcanoQueue and priorityClassName.
scheduling:
  labels: {}
podDisruptionBudget:
  enabled: false

hooks:
  plan: true
  wait: true
  scheduleTimeoutSeconds: 1800
  keepFailed: false
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  resources:
    requests: {}
    limits: {}

monitoring:
  podMonitor:
    enabled: false
    labels: {}
  rules:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {}

# Simulated GPUs, to try the chart on kind.
rehearsal:
  enabled: false
  resources:
    requests: {}
    limits: {}

podSecurityContext: {}
securityContext: {}
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
commonLabels: {}
