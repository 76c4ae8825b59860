apiVersion: v2
name: davit-platform
description: What Davit needs once in a cluster, the KubeRay operator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
dependencies:
  - name: kuberay-operator
    version: 1.7.0
    repository: https://ray-project.github.io/kuberay-helm/
