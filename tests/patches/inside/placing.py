"""Calls vLLM's real data-parallel placement, on a real Ray cluster."""

import os
import threading
import time
from types import SimpleNamespace
from unittest import mock

import ray
import vllm.v1.engine.core  # noqa: F401 - the manager would import it while a test holds the clock
from ray._private.state import available_resources_per_node, total_resources_per_node
from ray.util.placement_group import PlacementGroup
from vllm.config import ParallelConfig
from vllm.v1.engine.utils import CoreEngineActorManager


def connect(address):
    if not ray.is_initialized():
        ray.init(address, _node_ip_address=master_ip(address), log_to_driver=False)


def master_ip(address=None):
    return (address or ray.get_runtime_context().gcs_address).partition(":")[0]


def config(tensor, data, local):
    parallel = ParallelConfig(
        tensor_parallel_size=tensor,
        data_parallel_size=data,
        data_parallel_size_local=local,
        data_parallel_master_ip=master_ip(),
        data_parallel_backend="ray",
        distributed_executor_backend="ray",
    )
    model = SimpleNamespace(is_moe=False)
    return SimpleNamespace(
        parallel_config=parallel, model_config=model, instance_id="test", kv_transfer_config=None
    )


def variables(strategy="strict", timeout="300"):
    chosen = {"VLLM_RAY_DP_PACK_STRATEGY": strategy, "DAVIT_PLACEMENT_TIMEOUT_S": timeout}
    return mock.patch.dict(os.environ, chosen)


def place(tensor, data, local=1, **settings):
    """Each rank's nodes, and the local ranks."""
    with variables(**settings):
        groups, ranks = CoreEngineActorManager.create_dp_placement_groups(
            config(tensor, data, local)
        )
    assert all(group.wait(300) for group in groups)
    ips = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    nodes = []
    for group in groups:
        placed = ray.util.placement_group_table(group)["bundles_to_node_id"]
        nodes.append(sorted({ips[placed[index]] for index in range(tensor)}))
    return {"nodes": nodes, "local_ranks": ranks}


def place_after_losing(ip, resource, amount, **settings):
    """As `place`, but someone takes a resource just after vLLM has counted what is free."""

    def count_then_lose():
        counted = available_resources_per_node()
        assert real_placement_group([{resource: amount, f"node:{ip}": 0.001}]).wait(300)
        return counted

    real_placement_group = ray.util.placement_group
    with mock.patch("ray._private.state.available_resources_per_node", new=once(count_then_lose)):
        return place(**settings)


def once(first):
    calls = iter([first])
    return lambda: next(calls, available_resources_per_node)()


def start_engines(tensor, data, watch, **settings):
    """Start as `vllm serve` does. Returns "waiting" if it still is `watch` s after its groups."""
    errors = []

    def start():
        try:
            CoreEngineActorManager(config(tensor, data, 1), None, None, False)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=start, daemon=True)
    with variables(**settings):
        thread.start()
        while thread.is_alive() and len(groups()) < data:
            time.sleep(0.1)
        thread.join(watch)
    if errors:
        raise errors[0]
    return "waiting" if thread.is_alive() else "started"


def hold(*bundles, name="", until_pending=None):
    """Another program's placement group: kept, or given up once so many of vLLM's are waiting."""
    group = ray.util.placement_group(list(bundles), name=name)
    assert group.wait(300)

    def give_up():
        while list(groups().values()).count("PENDING") < until_pending:
            time.sleep(0.1)
        ray.util.remove_placement_group(group)

    if until_pending:
        threading.Thread(target=give_up, daemon=True).start()


def groups():
    """The state of each of vLLM's groups that has not been removed, by name."""
    return {
        table["name"]: table["state"]
        for table in ray.util.placement_group_table().values()
        if table["state"] != "REMOVED" and table["name"].startswith("dp_rank_")
    }


def free(resource):
    return sum(node.get(resource, 0) for node in available_resources_per_node().values())


def node_keys():
    """The `node:` resources of each node, as vLLM reads them."""
    nodes = available_resources_per_node().values()
    return [[key for key in node if key.startswith("node:127.")] for node in nodes]


def release_all():
    for key, table in ray.util.placement_group_table().items():
        if table["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(key)))


def is_idle():
    total, available = total_resources_per_node(), available_resources_per_node()
    return all(
        "_group_" not in key and available.get(node, {}).get(key) == amount
        for node, resources in total.items()
        for key, amount in resources.items()
        if "memory" not in key
    ) and not any("_group_" in key for node in available.values() for key in node)
