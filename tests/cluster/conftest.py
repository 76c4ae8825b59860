import os
import threading
from pathlib import Path

import pytest

from tests.charts.control_plane import ControlPlane
from tests.cluster import node
from tests.cluster.hub import Hub


@pytest.fixture(scope="package")
def box():
    node.make_network()
    return Path(os.environ["DAVIT_BOX"])


@pytest.fixture(scope="package")
def hub(box):
    with Hub(node.ADDRESS, "the-test-hubs-token") as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture(scope="package")
def plane(box):
    with ControlPlane(box, node.ADDRESS) as plane:
        node.start(plane)
        yield plane
