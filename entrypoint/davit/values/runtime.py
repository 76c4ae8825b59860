"""The values that steer the launcher."""

from __future__ import annotations

from pydantic import Field

from davit.values.base import Bool, Count, NonNegative, Port, Section


class Ray(Section):
    port: Port = Field(6379, description="Port of Ray's head, where the layout crosses a node.")


class Startup(Section):
    timeout_seconds: Count = Field(
        1800,
        description="Budget for a start, download included. It also sets vLLM's own timeouts.",
    )
    join_timeout_seconds: Count | None = Field(
        None, description="How long nodes wait for each other. Default: `timeoutSeconds`."
    )
    warm_parent: Bool = Field(
        True, description="Import vLLM once on each node, and fork its processes from that."
    )
    lean_ray: Bool = Field(
        True, description="Leave out Ray's dashboard, its agents, autoscaler and idle workers."
    )
    prefetch: Bool = Field(
        True, description="Download the model on every node at once, while the rest starts."
    )
    compile_cache: Bool = Field(
        True, description="Keep compiled graphs and kernels beside the model cache."
    )

    @property
    def join_seconds(self) -> int:
        return self.join_timeout_seconds or self.timeout_seconds


class Shutdown(Section):
    delay_seconds: NonNegative = Field(
        0,
        description="How long a stopping head still takes requests, while load balancers drop "
        "it. The chart's default is 5.",
    )
    grace_seconds: NonNegative = Field(
        120, description="How long running requests then have to finish."
    )


class Recovery(Section):
    max_restarts: NonNegative = Field(
        5, description="Restarts in a row before giving up. A healthy minute clears the count."
    )
    hang_seconds: Count = Field(
        45, description="An engine that completes no step for this long is restarted."
    )
    node_timeout_seconds: Count = Field(
        10, description="A node that is silent for this long counts as lost."
    )


class RuntimeValues(Section):
    status_port: Port = Field(
        9400, description="Port of each node's probes and metrics. Nodes join through the head's."
    )
    ray: Ray = Field(default_factory=Ray.model_construct, description="The Ray cluster.")
    startup: Startup = Field(
        default_factory=Startup.model_construct, description="Deadlines and shortcuts of a start."
    )
    shutdown: Shutdown = Field(
        default_factory=Shutdown.model_construct, description="What happens on SIGTERM."
    )
    recovery: Recovery = Field(
        default_factory=Recovery.model_construct, description="What happens after a fault."
    )
