# An 8B model on one GPU.
model:
  name: Qwen/Qwen3-8B
pools:
  l40s:
    gpu: L40S
