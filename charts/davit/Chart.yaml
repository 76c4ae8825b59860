apiVersion: v2
name: davit
description: Serves one model with vLLM, on one GPU or across nodes, through KubeRay
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [vllm, ray, kuberay, llm, gpu]
annotations:
  # The image's Ray. KubeRay reads it to decide whether token authentication is available.
  rayVersion: 2.61.0
