import itertools

import pytest

from tests.charts.control_plane import ControlPlane

_numbers = itertools.count()


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        plane.install_crds("rayclusters")
        yield plane


@pytest.fixture
def namespace(plane):
    return plane.namespace(f"test-{next(_numbers)}")
