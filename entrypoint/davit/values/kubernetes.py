"""The values that only the chart reads. charts/davit/values.yaml repeats the defaults."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from davit.values.base import Anything, Bool, Count, DropNulls, Port, Section, Text, TextMap

Object = Annotated[dict[str, Anything], DropNulls]
"""A Kubernetes structure that the chart hands on, for the API server to validate."""


class Resources(Section):
    requests: TextMap = Field(
        default={}, description="What each pod reserves, such as `memory: 64Gi`."
    )
    limits: TextMap = Field(default={}, description="What each pod may use at most.")


class Placement(Section):
    """Given at the top for every pool, and in a pool for that pool."""

    node_selector: TextMap = Field(default={}, description="Labels that the GPU nodes must have.")
    tolerations: list[Object] = Field(
        default=[], description="Taints to tolerate. The GPU resource's own taint always is."
    )
    affinity: Object = Field(default={}, description="A Kubernetes affinity for the GPU pods.")
    runtime_class_name: Text | None = Field(
        default=None, description="RuntimeClass, such as `nvidia`."
    )
    resources: Resources = Field(
        default_factory=Resources,
        description="CPU and memory of each GPU pod. Unless set, a pod requests 1 CPU and 4Gi, "
        "plus 2 CPUs and 8Gi for each GPU, and has no limit.",
    )
    shm_size: Text | None = Field(default=None, description="Cap on `/dev/shm`; 16Gi unless set.")
    pod_annotations: TextMap = Field(default={}, description="Annotations for the GPU pods.")


class Rdma(Section):
    resource: Text = Field(description="The device plugin's resource, such as `rdma/ib`.")
    count: Count = Field(default=1, description="How many of it each pod takes.")


class PoolScheduling(Placement):
    gpu_resource: Text = Field(
        default="nvidia.com/gpu",
        description="The resource that stands for one GPU, such as `nvidia.com/mig-3g.40gb` or "
        "`nvidia.com/gpu.shared`.",
    )
    rdma: Rdma | None = Field(default=None, description="RDMA devices for each pod.")


class Image(Section):
    repository: Text = Field(default="davit", description="Where you pushed the Davit image.")
    tag: Text | None = Field(default=None, description="The chart's appVersion unless set.")
    digest: Text | None = Field(default=None, description="`sha256:...`; wins over the tag.")
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = Field(
        default="IfNotPresent", description="When nodes pull the image."
    )


class Reference(Section):
    name: Text = Field(description="The Secret's name.")


class SecretKey(Section):
    secret_name: Text | None = Field(
        default=None, description="A Secret in the release's namespace."
    )
    key: Text = Field(default="token", description="The key within that Secret.")


class Cache(Section):
    size: Text | None = Field(
        default=None, description="Makes a claim of this size, which is kept on uninstall."
    )
    storage_class: Text | None = Field(default=None, description="StorageClass of the new claim.")
    access_mode: Literal["ReadWriteOnce", "ReadWriteMany"] | None = Field(
        default=None, description="Of the new claim: ReadWriteOnce for one pod, else ReadWriteMany."
    )
    existing_claim: Text | None = Field(
        default=None, description="A claim of yours to use instead."
    )
    host_path: Text | None = Field(
        default=None,
        description="A folder on each node to use instead. The pods' user must own it.",
    )


class Service(Section):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = Field(
        default="ClusterIP", description="The Service's type."
    )
    port: Port | None = Field(
        default=None, description="The main engine's port; `port` unless set."
    )
    annotations: TextMap = Field(default={}, description="Annotations for the Service.")


class Ingress(Section):
    enabled: Bool = Field(default=False, description="Make an Ingress for the main engine.")
    class_name: Text | None = Field(default=None, description="The IngressClass.")
    host: Text | None = Field(default=None, description="The host name; any unless set.")
    tls_secret_name: Text | None = Field(
        default=None, description="The Secret with its certificate."
    )
    annotations: TextMap = Field(default={}, description="Annotations for the Ingress.")


class HttpRoute(Section):
    enabled: Bool = Field(
        default=False, description="Make a Gateway API HTTPRoute for the main engine."
    )
    parent_refs: list[Object] = Field(default=[], description="The Gateways to attach to.")
    hostnames: list[Text] = Field(
        default=[], description="The host names; the Gateway's unless set."
    )
    timeout: Text = Field(
        default="0s", description="Limit on one request. `0s` lets streams run on."
    )
    annotations: TextMap = Field(default={}, description="Annotations for the HTTPRoute.")


class NetworkPolicy(Section):
    enabled: Bool = Field(
        default=True, description="Admit only a replica's own pods to Ray's ports."
    )
    clients: list[Object] = Field(
        default=[], description="NetworkPolicy peers that may reach the engines; anyone unless set."
    )
    monitoring: list[Object] = Field(
        default=[],
        description="Peers that may read the metrics; any pod in the cluster unless set.",
    )


class ServiceAccount(Section):
    name: Text | None = Field(
        default=None,
        description="An account of yours for the GPU pods; the chart makes one unless set.",
    )
    annotations: TextMap = Field(
        default={}, description="For the account made, such as a cloud role."
    )


class Scheduling(Section):
    kueue_queue: Text | None = Field(default=None, description="The Kueue LocalQueue to wait in.")
    volcano_queue: Text | None = Field(
        default=None, description="The Volcano queue to gang-schedule in."
    )
    priority_class_name: Text | None = Field(
        default=None, description="PriorityClass of the GPU pods."
    )
    labels: TextMap = Field(
        default={}, description="More labels for each RayCluster (YuniKorn, KAI)."
    )


class Hooks(Section):
    plan: Bool = Field(default=True, description="Run the planner before an install or upgrade.")
    wait: Bool = Field(
        default=True, description="Make Helm wait until every replica answers, new ones included."
    )
    schedule_timeout_seconds: Count = Field(
        default=1800,
        description="Time allowed for a replica's pods to find nodes and pull the image.",
    )
    keep_failed: Bool = Field(
        default=False,
        description="Keep a failed Job for a day. For tools that do not print its log.",
    )
    node_selector: TextMap = Field(default={}, description="Labels that the Jobs' nodes must have.")
    tolerations: list[Object] = Field(default=[], description="Tolerated beside the head pool's.")
    pod_annotations: TextMap = Field(default={}, description="Annotations for the Jobs' pods.")
    resources: Resources = Field(
        default_factory=Resources, description="Unless set, 100m CPU and 256Mi are requested."
    )


class Extra(Section):
    enabled: Bool = Field(default=False, description="Make it.")
    labels: TextMap = Field(
        default={}, description="The labels by which your installation finds it."
    )


class Monitoring(Section):
    pod_monitor: Extra = Field(default_factory=Extra, description="A PodMonitor.")
    rules: Extra = Field(default_factory=Extra, description="A PrometheusRule of alerts.")
    dashboard: Extra = Field(
        default_factory=Extra, description="A ConfigMap for Grafana's dashboard sidecar."
    )


class DisruptionBudget(Section):
    enabled: Bool = Field(
        default=False,
        description="Let node drains take one pod at a time. Needs two or more replicas.",
    )


class Rehearsal(Section):
    enabled: Bool = Field(
        default=False,
        description="Run on simulated GPUs, and drop all that ties a pod to a GPU node.",
    )
    resources: Resources = Field(
        default_factory=Resources, description="Replaces `resources`: 250m CPU and 2Gi unless set."
    )


class KubernetesValues(Placement):
    image: Image = Field(default_factory=Image, description="The Davit image.")
    image_pull_secrets: list[Reference] = Field(default=[], description="Secrets to pull it with.")
    hf_token: SecretKey = Field(default_factory=SecretKey, description="The Hugging Face token.")
    api_key: SecretKey = Field(
        default_factory=SecretKey, description="The key that clients must send. None unless set."
    )
    cache: Cache = Field(
        default_factory=Cache,
        description="Where weights and compile caches stay. Unless set, they go with the pod.",
    )
    service: Service = Field(default_factory=Service, description="The clients' Service.")
    ingress: Ingress = Field(default_factory=Ingress, description="An Ingress.")
    http_route: HttpRoute = Field(default_factory=HttpRoute, description="An HTTPRoute.")
    network_policy: NetworkPolicy = Field(
        default_factory=NetworkPolicy, description="Who may connect to the GPU pods."
    )
    service_account: ServiceAccount = Field(
        default_factory=ServiceAccount, description="The GPU pods' account. It is given no rights."
    )
    scheduling: Scheduling = Field(default_factory=Scheduling, description="Queues and priority.")
    hooks: Hooks = Field(default_factory=Hooks, description="The hook Jobs.")
    monitoring: Monitoring = Field(
        default_factory=Monitoring, description="Prometheus and Grafana."
    )
    pod_disruption_budget: DisruptionBudget = Field(
        default_factory=DisruptionBudget, description="A PodDisruptionBudget."
    )
    rehearsal: Rehearsal = Field(default_factory=Rehearsal, description="A run without GPUs.")
    pod_security_context: Object = Field(
        default={},
        description="Laid over the restricted default. `fsGroup: auto` suits OpenShift.",
    )
    security_context: Object = Field(default={}, description="Laid over the containers' default.")
    extra_env: list[Object] = Field(
        default=[], description="More variables, as in a container's `env`."
    )
    extra_env_from: list[Object] = Field(default=[], description="As in a container's `envFrom`.")
    extra_volumes: list[Object] = Field(
        default=[], description="More volumes, as in a pod's `volumes`."
    )
    extra_volume_mounts: list[Object] = Field(default=[], description="Where to mount them.")
    pod_labels: TextMap = Field(default={}, description="Labels for every pod.")
    common_labels: TextMap = Field(default={}, description="Labels for every object but the pods.")
    fullname_override: Text | None = Field(
        default=None, description="Replaces the release's name in the names of its objects."
    )
    global_: Object = Field(
        default={}, alias="global", description="Set by a parent chart; not read."
    )
