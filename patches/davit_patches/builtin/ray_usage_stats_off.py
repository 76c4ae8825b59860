"""Ray's head reaches out even when its usage stats are off.

It asks three cloud metadata addresses which cloud it is on before it looks at the switch, and then
reports to Ray's server that reporting is off. Only the usage module's calls are stopped: the Azure
autoscaler asks the same question, and needs the answer.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from davit_patches.api import Patch, Target, intercept, wrap


def apply(usage: ModuleType) -> None:
    def describe_cluster(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if usage.usage_stats_enabled():
            return original(*args, **kwargs)
        with intercept(usage, "get_cloud_from_metadata_requests", lambda _: "unknown"):
            return original(*args, **kwargs)

    def report(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if usage.usage_stats_enabled() else None

    wrap(usage, "get_cluster_config_to_report", describe_cluster)
    wrap(usage.UsageReportClient, "report_usage_data", report)


MARKS = ["= get_cloud_from_metadata_requests()", "def usage_stats_enabled("]

PATCH = Patch(
    symptom="Ray's head connects to `169.254.169.254`, `metadata.google.internal` and Ray's "
    "usage server although `RAY_USAGE_STATS_ENABLED=0`",
    remedy="With usage stats off, none of these requests is made.",
    upstream="https://github.com/ray-project/ray/blob/ray-2.61.0/python/ray/dashboard/modules/"
    "usage_stats/usage_stats_head.py#L222",
    retire="When Ray looks at the switch before it asks.",
    targets=[
        Target("ray._private.usage.usage_lib", apply, since="2.48.0", fixed="2.49.0", marks=MARKS),
        Target("ray._common.usage.usage_lib", apply, since="2.49.0", marks=MARKS),
    ],
)
