# A node of eight GPUs and a node of four. Davit works out a layout that uses all twelve.
model:
  name: mistralai/Mistral-Small-3.2-24B-Instruct-2506
  maxModelLen: 8192
pools:
  big:
    gpu: RTX-4090
    gpusPerNode: 8
  small:
    gpu: RTX-4090
    gpusPerNode: 4
