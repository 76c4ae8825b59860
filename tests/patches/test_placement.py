"""vLLM's real data-parallel placement on six real Ray nodes of 8 GPUs and 4 CPUs."""

import pytest

from tests.patches.support.processes import RemoteError, wait_until
from tests.patches.support.releases import CURRENT, WITH_RAY_DP, on

pytestmark = pytest.mark.engine

DEFECTIVE = ("0.11.1", "0.22.1")
GPUS = 48
# strategy, tensor, data, local -> groups that stock vLLM makes, nodes per rank, local ranks
LAYOUTS = [
    pytest.param(("strict", 8, 2, 1), 6, 1, [0, 0], id="strict"),
    pytest.param(("strict", 4, 3, 2), 11, 1, [0, 1, 0], id="strict-last-node-half-used"),
    pytest.param(("strict", 4, 2, 2), 12, 1, [0, 1], id="strict-all-on-master"),
    pytest.param(("fill", 4, 2, 1), 10, 1, [0, 0], id="fill"),
    pytest.param(("fill", 2, 6, 1), 18, 1, [0, 0, 1, 2, 3, 0], id="fill-three-nodes"),
    pytest.param(("span", 16, 2, 1), 3, 2, [0, 0], id="span"),
]


@pytest.fixture(autouse=True)
def empty_cluster(cluster, stock, patched):
    stock("placing.connect", cluster.address)
    patched("placing.connect", cluster.address)
    yield
    clear(stock)


def clear(probe):
    probe("placing.release_all")
    wait_until(lambda: probe("placing.is_idle"), "an idle cluster")


def settle(probe, resource, amount):
    """Ray's count of what is free follows a moment behind its placement groups."""
    wait_until(lambda: probe("placing.free", resource) == amount, f"{amount} free {resource}", 300)


def place(probe, layout):
    strategy, tensor, data, local = layout
    return probe("placing.place", tensor, data, local, strategy=strategy)


def assert_placed(probe, cluster, layout, nodes_per_rank, local_ranks):
    _, tensor, data, _ = layout
    placed = place(probe, layout)
    assert placed["local_ranks"] == local_ranks
    assert [len(nodes) for nodes in placed["nodes"]] == [nodes_per_rank] * data
    assert cluster.ips[0] in placed["nodes"][0]
    assert probe("placing.groups") == {f"dp_rank_{rank}": "CREATED" for rank in range(data)}
    settle(probe, "GPU", GPUS - tensor * data)


@on(*DEFECTIVE)
@pytest.mark.parametrize(("layout", "surplus", "nodes_per_rank", "local_ranks"), LAYOUTS)
def test_spare_nodes_get_no_groups(
    cluster, stock, patched, layout, surplus, nodes_per_rank, local_ranks
):
    with pytest.raises(RemoteError, match=f"Created {surplus} DP placement groups, expected "):
        place(stock, layout)
    assert len(stock("placing.groups")) == surplus
    clear(stock)
    assert_placed(patched, cluster, layout, nodes_per_rank, local_ranks)


@on(CURRENT)
@pytest.mark.parametrize(("layout", "surplus", "nodes_per_rank", "local_ranks"), LAYOUTS)
def test_a_mended_release_places_the_same_with_and_without_patches(
    cluster, stock, patched, layout, surplus, nodes_per_rank, local_ranks
):
    for probe in stock, patched:
        assert_placed(probe, cluster, layout, nodes_per_rank, local_ranks)
        clear(probe)


@on(*DEFECTIVE)
def test_an_engine_is_placed_beside_another_engines_groups(cluster, stock, patched):
    # One rank on every node, which the stock release can do.
    stock("placing.place", 4, 6)
    wait_until(lambda: all(len(keys) > 1 for keys in stock("placing.node_keys")), "new keys", 300)
    with pytest.raises(RemoteError, match="Zero or multiple node IP keys"):
        stock("placing.place", 4, 6)
    placed = patched("placing.place", 4, 6)
    assert sorted(placed["nodes"]) == [[ip] for ip in cluster.ips]
    settle(stock, "GPU", 0)


@on(*WITH_RAY_DP)
def test_two_engines_share_a_namespace(release, stock, patched):
    if release.version == CURRENT:
        stock("placing.place", 4, 6)
        settle(stock, "GPU", GPUS - 24)
    else:  # Pinned groups would stop these releases sooner, at the node IP keys.
        stock("placing.hold", {"CPU": 1}, name="dp_rank_0")
    with pytest.raises(RemoteError, match="name 'dp_rank_0' already exists"):
        stock("placing.place", 4, 6)
    clear(stock)
    patched("placing.place", 4, 6)
    settle(patched, "GPU", GPUS - 24)
    patched("placing.place", 4, 6)
    assert list(patched("placing.groups").values()) == ["CREATED"] * 12


@on(*WITH_RAY_DP)
def test_start_up_without_a_free_cpu_ends_at_the_deadline(cluster, stock, patched):
    stock("placing.hold", *[{"CPU": 4}] * 6)
    assert stock("placing.start_engines", 8, 6, watch=3, timeout="1") == "waiting"
    assert set(stock("placing.groups").values()) == {"PENDING"}
    clear(stock)
    stock("placing.hold", *[{"CPU": 4}] * 6)
    settle(stock, "CPU", 0)
    with pytest.raises(RemoteError, match=r"TimeoutError: .* within 1 s") as raised:
        patched("placing.start_engines", 8, 6, watch=300, timeout="1")
    assert f"dp_rank_0 needs 1 CPU on node {cluster.ips[0]}, which has 0 of 4 free" in str(
        raised.value
    )
    assert patched("placing.groups") == {}


@on(*WITH_RAY_DP)
@pytest.mark.parametrize(
    ("resource", "taken", "missing"),
    [
        pytest.param("GPU", 3, "needs 8 GPU on node {}, which has 5 of 8 free", id="gpu"),
        pytest.param("CPU", 4, "needs 1 CPU on node {}, which has 0 of 4 free", id="cpu"),
    ],
)
def test_one_rank_that_cannot_be_placed_releases_the_others(
    cluster, patched, resource, taken, missing
):
    ip = cluster.ips[3]
    with pytest.raises(RemoteError, match="TimeoutError") as raised:
        patched("placing.place_after_losing", ip, resource, taken, tensor=8, data=6, timeout="3")
    assert missing.format(ip) in str(raised.value)
    assert patched("placing.groups") == {}
    settle(patched, "GPU", GPUS - taken * (resource == "GPU"))


@on(*WITH_RAY_DP)
def test_too_few_gpus_leaves_none_reserved(stock, patched):
    with pytest.raises(RemoteError, match="Not enough resources to allocate 7"):
        stock("placing.place", 8, 7)
    settle(stock, "GPU", 0)
    clear(stock)
    with pytest.raises(RemoteError, match="Not enough resources to allocate 7"):
        patched("placing.place", 8, 7)
    assert patched("placing.groups") == {}
    settle(patched, "GPU", GPUS)


@on(*WITH_RAY_DP)
def test_a_cpu_that_is_freed_before_the_deadline_is_used(stock, patched):
    stock("placing.hold", *[{"CPU": 4}] * 6, until_pending=2)
    assert len(patched("placing.place", 8, 2, timeout="inf")["nodes"]) == 2


@on(CURRENT)
@pytest.mark.parametrize("timeout", ["soon", "0", "-5", "nan", "5m"])
def test_a_bad_deadline_is_refused_before_anything_is_taken(patched, timeout):
    with pytest.raises(RemoteError, match=f"DAVIT_PLACEMENT_TIMEOUT_S must be .*'{timeout}'"):
        patched("placing.place", 8, 2, timeout=timeout)
    assert patched("placing.groups") == {}
