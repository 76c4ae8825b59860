# Two nodes with simulated GPUs, for a cluster that has none. It takes about 6 GB of memory.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  maxModelLen: 2048
pools:
  simulated:
    gpu: L4
    nodes: 2
parallelism:
  pipeline: 2
rehearsal:
  enabled: true
