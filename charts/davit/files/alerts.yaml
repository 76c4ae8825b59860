# The chart fills in the words in double underscores. Its PodMonitor adds the labels release,
# replica and role.
groups:
  - name: davit
    rules:
      - alert: DavitModelDown
        expr: >-
          absent(davit_phase{namespace="__NAMESPACE__", release="__RELEASE__", role="head",
          engine="main", phase="ready"} == 1)
        for: 5m
        labels: {severity: critical, namespace: "__NAMESPACE__", release: "__RELEASE__"}
        annotations:
          summary: No replica of __RELEASE__ can answer.
          description: The last lines of a head pod's log give the cause.
      - alert: DavitReplicaDown
        expr: >-
          sum by (engine) (davit_phase{namespace="__NAMESPACE__", release="__RELEASE__",
          role="head", phase="ready"}) < __REPLICAS__
        for: __START__
        labels: {severity: warning, namespace: "__NAMESPACE__", release: "__RELEASE__"}
        annotations:
          summary: Engine {{ $labels.engine }} is ready on {{ $value }} of __REPLICAS__ replicas.
          description: This has lasted longer than a rollout should. Look for pods that are not ready.
      - alert: DavitEngineRestarting
        expr: >-
          sum by (replica, engine) (increase(davit_restarts_total{namespace="__NAMESPACE__",
          release="__RELEASE__", role="head"}[30m])) > 2
        labels: {severity: warning, namespace: "__NAMESPACE__", release: "__RELEASE__"}
        annotations:
          summary: Engine {{ $labels.engine }} on {{ $labels.replica }} keeps restarting.
          description: The head pod's log gives the cause of each restart.
      - alert: DavitNodeMissing
        expr: >-
          davit_nodes{namespace="__NAMESPACE__", release="__RELEASE__", role="head", state="joined"}
          < ignoring (state)
          davit_nodes{namespace="__NAMESPACE__", release="__RELEASE__", role="head", state="planned"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.replica }} is waiting for a GPU node.
          description: Look for a worker pod that is pending or was refused.
      - alert: DavitRequestsQueueing
        expr: >-
          sum by (replica, model_name) (vllm:num_requests_waiting{namespace="__NAMESPACE__",
          release="__RELEASE__"}) > 0
        for: 15m
        labels: {severity: warning, namespace: "__NAMESPACE__", release: "__RELEASE__"}
        annotations:
          summary: Requests have been queueing on {{ $labels.replica }} for 15 minutes.
          description: Add replicas, or raise max-num-seqs if the KV cache has room.
      - alert: DavitCacheExhausted
        expr: >-
          sum by (replica, model_name) (rate(vllm:num_preemptions_total{namespace="__NAMESPACE__",
          release="__RELEASE__"}[5m])) > 0
        for: 15m
        labels: {severity: warning, namespace: "__NAMESPACE__", release: "__RELEASE__"}
        annotations:
          summary: The KV cache on {{ $labels.replica }} is full, and requests are being recomputed.
          description: Lower max-num-seqs, raise the memory cap, or add GPUs.
