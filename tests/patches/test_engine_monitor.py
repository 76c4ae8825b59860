"""Who notices a failed data-parallel engine. test_worker_killed.py has whole servers."""

import pytest

from tests.patches.support.releases import WITH_RAY_DP, on

pytestmark = pytest.mark.engine


@on(*WITH_RAY_DP)
def test_a_client_notices_an_engine_that_raises(cluster, stock, patched):
    for probe in stock, patched:
        probe("placing.connect", cluster.address)
    assert not stock("watching.client_notices", "run raises", watch=2)
    assert patched("watching.client_notices", "run raises", watch=600)


@on("0.11.1")
def test_an_old_client_tells_a_lost_engine_from_one_scaled_away(cluster, patched):
    patched("placing.connect", cluster.address)
    assert patched("watching.client_notices", "actor killed", watch=600)
    assert not patched("watching.client_notices", "scaled down", watch=2.5)


@on(*WITH_RAY_DP)
def test_the_supervisor_of_several_api_servers_notices_too(cluster, stock, patched):
    for probe in stock, patched:
        probe("placing.connect", cluster.address)
    assert stock("watching.supervisor_notices", watch=6) is None
    error = patched("watching.supervisor_notices", watch=600)
    assert "Engine" in error and "died" in error
