# Every layer split over 16 GPUs on two nodes. This wants RDMA: see docs/kubernetes.md.
model:
  name: mistralai/Mistral-Small-3.2-24B-Instruct-2506
  maxModelLen: 65536
pools:
  h100:
    gpu: H100-80GB
    nodes: 2
    gpusPerNode: 8
parallelism:
  tensor: 16
