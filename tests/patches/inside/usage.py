"""Does what Ray's head does about usage stats as it starts, with the HTTP call replaced."""

import importlib
import os
from unittest import mock

import no_http  # noqa: F401
import ray

HOME = "_private" if ray.__version__ == "2.48.0" else "_common"


def call(what, enabled, log):
    usage = importlib.import_module(f"ray.{HOME}.usage.usage_lib")
    with mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED=enabled, HTTP_LOG=log):
        if what == "describe":
            return usage.get_cluster_config_to_report("/no/such/file.yaml").cloud_provider
        if what == "autoscale":
            return usage.get_cloud_from_metadata_requests()
        report = usage.generate_disabled_report_data()
        return usage.UsageReportClient().report_usage_data("http://127.0.0.1:9/report", report)
