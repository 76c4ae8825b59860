# Two engines on one time-sliced card, each held to its part. The rest is left to other pods.
model:
  name: Qwen/Qwen3-8B
  maxModelLen: 16384
pools:
  shared:
    gpu: RTX-6000-Ada
    gpuResource: nvidia.com/gpu.shared
memory:
  limit: 26Gi
colocated:
  small:
    model:
      name: Qwen/Qwen3-0.6B
      maxModelLen: 8192
    memory:
      limit: 6Gi
    port: 8001
