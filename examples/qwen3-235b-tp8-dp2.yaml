# A 235B mixture of experts as two data-parallel ranks behind one port, each on a node of its own.
model:
  name: Qwen/Qwen3-235B-A22B-Instruct-2507
  maxModelLen: 32768
pools:
  h100:
    gpu: H100-80GB
    nodes: 2
    gpusPerNode: 8
parallelism:
  tensor: 8
  data: 2
