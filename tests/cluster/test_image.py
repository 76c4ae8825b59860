"""The real Dockerfile's image, under podman, with a simulated GPU."""

import json

import pytest

from tests.charts.tools import run, until
from tests.cluster.hub import MODEL
from tests.cluster.node import IMAGE, PODMAN
from tests.cluster.traffic import complete

pytestmark = pytest.mark.cluster

SETTINGS = f"model.name={MODEL},model.maxModelLen=1024,pools.a.gpu=L4"


@pytest.fixture
def options(hub):
    """The box's network has no route out. The user is in no passwd file."""
    return (
        *("--network=host", "--user=54321:54321", "--passwd=false", "--cap-drop=all"),
        *("--read-only", "--read-only-tmpfs=false", "--env=DAVIT_REHEARSAL=1"),
        *(f"--env=HF_ENDPOINT={hub.url}", f"--env=HF_TOKEN={hub.token}"),
    )


def test_it_answers_as_any_user_on_a_read_only_root(options):
    command = ("run", "-d", "--shm-size=1g", *options, IMAGE, "--set", SETTINGS)
    name = run(PODMAN, *command).stdout.split()[-1]

    def state():
        return json.loads(run(PODMAN, "inspect", name).stdout)[0]["State"]

    def healthy():
        assert state()["Running"]
        return not run(PODMAN, "healthcheck", "run", name, check=False).returncode

    try:
        assert not healthy()
        until(healthy, 900, 3)
        status, body = complete("127.0.0.1")
        assert (status, "Paris" in body) == (200, True), body
        run(PODMAN, "stop", "--time=120", name)
        assert state()["ExitCode"] == 0
    finally:
        print(run(PODMAN, "logs", "--tail=30", name).stdout)
        run(PODMAN, "rm", "--force", "--volumes", name)


def test_dockers_default_shared_memory_is_refused_with_the_flag(options):
    settings = f"{SETTINGS},pools.a.gpusPerNode=3,parallelism.tensor=3"
    command = ("run", "--rm", "--shm-size=64m", *options, IMAGE, "--set", settings)
    done = run(PODMAN, *command, check=False, timeout=600)
    assert done.returncode == 2, done.stdout
    assert "--shm-size" in done.stdout


def test_the_hook_is_in_every_interpreter_and_nothing_lacks_bytecode(box):
    code = """if True:
        import importlib.util as u, pathlib, sys
        assert any("davit" in repr(finder) for finder in sys.meta_path)
        for name in "vllm", "ray", "torch", "davit", "json":
            assert pathlib.Path(u.find_spec(name).cached).exists(), name
    """
    run(PODMAN, "run", "--rm", "--network=none", "--entrypoint=python3", IMAGE, "-I", "-c", code)
    (image,) = json.loads(run(PODMAN, "inspect", IMAGE).stdout)
    assert image["Config"]["User"] == "2000:0"
    assert image["Labels"]["org.opencontainers.image.base.name"] == "localhost/vllm-base:test"
