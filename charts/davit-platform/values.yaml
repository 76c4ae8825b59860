# Goes to the official kuberay-operator chart, which describes the rest.
kuberay-operator: {}
# For scheduling.volcanoQueue in the davit chart:
# kuberay-operator:
#   batchScheduler:
#     name: volcano
