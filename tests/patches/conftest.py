import functools
import sys
from contextlib import ExitStack, closing

import pytest

from tests.patches.support.processes import Cluster, Probe
from tests.patches.support.releases import CURRENT, Release, write_plugin
from tests.patches.support.sandbox import Sandbox


@pytest.fixture(scope="package")
def plugin(tmp_path_factory):
    return write_plugin(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def release(request, plugin):
    return Release(request.param, plugin)


@pytest.fixture(scope="package")
def probes():
    """One stock and one patched Python per release, shared by all the tests here."""
    with ExitStack() as stack:

        @functools.cache
        def probe(release, patched):
            started = Probe(release.python, release.environ(patched=patched))
            return stack.enter_context(closing(started))

        yield probe


@pytest.fixture
def stock(probes, release):
    return probes(release, False)


@pytest.fixture
def patched(probes, release):
    return probes(release, True)


@pytest.fixture(scope="package")
def cluster(plugin):
    """Six nodes of 8 GPUs: the fewest on which `span` has nodes for a surplus rank."""
    environ = Release(CURRENT, plugin).environ(patched=True)
    started = Cluster(sys.executable, environ, subnet=71, nodes=6, gpus=8, cpus=4, lean=True)
    with closing(started):
        yield started


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Sandbox(tmp_path)
