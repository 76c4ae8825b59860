# A small real model over two nodes: davit rehearse -f examples/demo.yaml --once
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
pools:
  demo: {gpu: L4, nodes: 2}
parallelism:
  pipeline: 2
