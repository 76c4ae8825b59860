"""Which patches each official wheel gets, and the two that need no cluster."""

import pytest

import davit_patches
from davit_patches import catalog
from tests.patches.support.processes import RemoteError
from tests.patches.support.releases import ALL, CURRENT, on

pytestmark = pytest.mark.engine

ALWAYS = {"dp-dead-worker", "dp-group-names", "dp-placement-deadline", "ray-usage-stats-off"}
EXPECTED = {
    "0.8.5.post1": {"process-weights-import", "ray-usage-stats-off"},
    "0.11.1": ALWAYS | {"dp-group-count", "dp-node-ip-keys", "ray-local-world-size"},
    "0.22.1": ALWAYS | {"dp-group-count", "dp-node-ip-keys"},
    CURRENT: ALWAYS,
}
TARGETS = sorted({t.module for entry in catalog.entries({}) for t in entry.patch.targets})
TOO_MANY = r"local_world_size \(16\) must be less than or equal to .* visible devices \(8\)"
LOADER = "vllm.model_executor.model_loader"


@on(*ALL)
def test_a_release_gets_its_patches_and_the_others_are_inert(release, stock, patched):
    expected = EXPECTED[release.version]
    assert patched("report.version") == release.version
    assert set(patched("report.applied", TARGETS)) == expected
    assert stock("report.applied", TARGETS) == []
    assert patched("report.verify") == {
        entry.id: "active" if entry.id in expected else "not needed"
        for entry in catalog.entries({})
    }
    assert set(davit_patches.due({"vllm": release.version, "ray": "2.61.0"}, {})) == expected


@on("0.11.1")
def test_a_world_larger_than_the_node_starts_under_ray(stock, patched):
    with pytest.raises(RemoteError, match=TOO_MANY):
        stock("gpu_start.init_device", 16, "ray")
    assert patched("gpu_start.init_device", 16, "ray") == 16


@on("0.11.1")
@pytest.mark.parametrize("backend", ["mp", "uni", "external_launcher"])
def test_other_back_ends_keep_the_check(patched, backend):
    with pytest.raises(RemoteError, match=TOO_MANY):
        patched("gpu_start.init_device", 16, backend)
    assert patched("gpu_start.init_device", 8, backend) == 8


@on(*ALL)
def test_the_gpu_worker_is_untouched_elsewhere(release, patched):
    wrapped = patched("report.wrapped_by_davit", "vllm.v1.worker.gpu_worker", "Worker.init_device")
    assert wrapped == (release.version == "0.11.1")


@on("0.8.5.post1")
def test_trainers_get_vllms_real_weight_processing(stock, patched):
    with pytest.raises(RemoteError, match="ImportError: cannot import name 'process_weights_after"):
        stock("weights.update_weights")
    assert patched("weights.update_weights") == [
        f"{LOADER}.loader._process_weights_after_loading",
        2.0,
    ]


@on("0.11.1")
def test_later_releases_keep_their_own_weight_processing(patched):
    assert patched("weights.update_weights") == [
        f"{LOADER}.utils.process_weights_after_loading",
        2.0,
    ]
