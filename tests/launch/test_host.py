"""A node's address, variables, caches and pool."""

import json
import os
from types import SimpleNamespace

import pytest

from davit.errors import Refusal
from davit.facts.gpus import LiveGpu
from davit.launch import environment, network, preflight
from davit.launch.console import Console
from tests.plan.helpers import GIB, plan_of, pool, sizes, values_for


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("head", ("head", None)),
        (" 10.0.0.1:9401 ", ("10.0.0.1", 9401)),
        ("fd00::1", ("fd00::1", None)),
        ("[fd00::1]:9401", ("fd00::1", 9401)),
    ],
)
def test_ways_to_name_the_head(text, parts):
    assert network.split_port(text) == parts


@pytest.mark.parametrize("text", [":1", "a:b", "a:0", "a:70000", "a b", "a..b", "ray://a:1", "a:²"])
def test_what_names_no_head_is_refused(text):
    with pytest.raises(Refusal, match="--join"):
        network.split_port(text)


@pytest.fixture
def two_pools():
    values = values_for("qwen3-8b", pool(gpus=4), pool("L4", 2, name="b"), sizes(1, 6, 1))
    return values, plan_of(values)


def cards(count, gib):
    return [LiveGpu(index, "", "", gib * GIB, gib * GIB) for index in range(count)]


def test_a_joiner_finds_its_pool_by_its_cards(two_pools):
    def fits(gpus):
        return [each.name for each in preflight.fitting_pools(two_pools[1], gpus, None, head=False)]

    assert [fits(cards(8, 79)), fits(cards(4, 22)), fits(cards(2, 22))] == [["a"], ["b"], ["b"]]
    with pytest.raises(Refusal, match=r"pools\.a\.gpusPerNode: is 4, but this host shows 2"):
        preflight.fitting_pools(two_pools[1], cards(2, 22), None, head=True)


def test_dockers_shared_memory_is_refused_with_the_flag(two_pools, monkeypatch):
    docker = SimpleNamespace(f_bavail=64, f_blocks=64, f_frsize=2**20)
    monkeypatch.setattr(os, "statvfs", lambda _: docker)
    assert "--shm-size=3g" in preflight.shm_fault(two_pools[1]).fix


def test_a_nodes_variables(two_pools, tmp_path):
    given = {
        "VLLM_PORT": "tcp://10.96.0.1:8000",
        "RAY_ADDRESS": "127.0.0.1:6379",
        "NCCL_SOCKET_IFNAME": "ib0",
        "AWS_SECRET_ACCESS_KEY": "very-secret",
    }
    address = network.Address("10.0.0.2", "eth1")
    env = environment.node_environment(*two_pools, given, address, tmp_path, tmp_path / "cache")
    assert not {"VLLM_PORT", "RAY_ADDRESS"} & env.keys()
    assert (env["GLOO_SOCKET_IFNAME"], env["NCCL_SOCKET_IFNAME"]) == ("eth1", "ib0")
    assert (env["RAY_USAGE_STATS_ENABLED"], env["RAY_AUTH_MODE"]) == ("0", "token")
    assert env["TRITON_CACHE_DIR"] == str(tmp_path / "cache/triton")
    kept = json.loads((tmp_path / "ray_non_carry_over_env_vars.json").read_text())
    assert {"AWS_SECRET_ACCESS_KEY", "NCCL_SOCKET_IFNAME"} <= set(kept)


def test_an_upgrade_or_another_card_gets_a_new_compile_cache(tmp_path, monkeypatch):
    def folder(card="L4"):
        return environment.cache_folder({"HF_HOME": str(tmp_path)}, (card,))

    first, other_card = folder(), folder("H200")
    assert (first, first.parent) == (folder(), tmp_path / "davit")
    real = environment.installed_version
    monkeypatch.setattr(
        environment, "installed_version", lambda n: "9" if n == "torch" else real(n)
    )
    assert len({first, other_card, folder()}) == 3
    assert environment.cache_folder({"HF_HOME": "/proc/none"}, ()) is None


def test_the_console_hides_secrets(capsys):
    console = Console()
    console.hide(environment.secrets_of({"HF_TOKEN": "hf_secret", "HOME": "/home/a"}).values())
    console.relay("token=hf_secret in /home/a")
    assert capsys.readouterr().err == "token=<hidden> in /home/a\n"
