"""Each fault, on real vLLM and Ray across two network namespaces, under steady requests."""

import contextlib

import pytest

from testbed.faults import FAULTS, suffer
from testbed.programs import Census
from testbed.replica import LAYOUTS, Replica, ranks, write_values

pytestmark = [pytest.mark.engine, pytest.mark.faults]


@contextlib.contextmanager
def serving(folder, layout, most_restarts):
    census = Census()
    recovery = {"recovery": {"maxRestarts": most_restarts}}
    replica = Replica(write_values(folder, LAYOUTS[layout], recovery))
    try:
        replica.start_joiner()
        replica.start_head()
        replica.await_ready()
        yield replica
    finally:
        replica.close()
    assert census.newcomers() == []


def engine_processes(replica):
    processes = [each for program in replica.programs for each in program.family()]
    return [each for each in processes if each.name().startswith(("ray", "gcs", "VLLM", "vllm"))]


def faults_of(layout):
    return [name for name, fault in FAULTS.items() if fault.layout == layout]


class Recovers:
    """One replica suffers its layout's faults in turn."""

    @pytest.fixture(scope="class")
    @classmethod
    def replica(cls, tmp_path_factory):
        with serving(tmp_path_factory.mktemp("faults"), cls.layout, 99) as replica:
            yield replica

    def check(self, replica, name):
        before = engine_processes(replica)
        restarts = replica.status()["engines"]["main"]["restarts"]
        assert {pid for _, pid in ranks(replica.head.output).values()} <= {p.pid for p in before}

        assert suffer(replica, FAULTS[name]).texts == {" Paris."}
        assert [each for each in before if each.is_running()] == []
        assert len(engine_processes(replica)) == len(before)
        assert replica.placement_groups() == self.groups
        now = replica.status()["engines"]["main"]["restarts"]
        assert now == (0 if name == "killed head" else restarts + 1)


class TestTensorParallel(Recovers):
    layout, groups = "TP 3", 1

    @pytest.mark.parametrize("name", faults_of(layout))
    def test_the_model_answers_again(self, replica, name):
        self.check(replica, name)


class TestDataParallel(Recovers):
    layout, groups = "DP 2", 2

    @pytest.mark.parametrize("name", faults_of(layout))
    def test_the_model_answers_again(self, replica, name):
        self.check(replica, name)


def test_restarts_are_bounded_and_the_joiner_ends_with_its_head(tmp_path):
    with serving(tmp_path, "DP 2", 0) as replica:
        FAULTS["killed worker, DP"].inject(replica)
        assert replica.head.process.wait(120) == replica.joiner.process.wait(120) == 1
        for program in replica.programs:
            assert "recovery.maxRestarts" in program.output[-1500:]
            assert "one of its processes died" in program.output[-1500:]
