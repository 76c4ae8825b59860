"""`davit patches` and `davit run`, and the hook as a wheel installs it."""

import os
import signal
import subprocess
import sys

import pytest

import davit_patches
from tests.patches.support.releases import ROOT
from tests.patches.support.sandbox import GREET, PATCH

ONLY_SHOUT = ",".join(davit_patches.due({"vllm": "0.35.0", "ray": "2.61.0"}, {}))
"""For DAVIT_PATCHES_OFF, so that `verify` need not import vLLM."""


def davit(sandbox, *arguments, **variables):
    return sandbox.run("davit", *arguments, hook=False, **variables)


def states(result):
    """The STATE column, by patch."""
    rows = [line.split("  ") for line in result.stdout.split("\n\n")[0].splitlines()[1:]]
    return {row[0]: next(cell.strip() for cell in row[1:] if cell.strip()) for row in rows}


def test_the_list_shows_every_state_without_importing_the_package(sandbox):
    sandbox.write("site/boat/__init__.py", "raise SystemExit('imported')")
    sandbox.write("mine/stale.py", PATCH.replace("def greet", "def hail"))
    result = davit(sandbox, "patches", DAVIT_PATCHES_OFF="dp-group-names")
    assert result.returncode == 0
    wanted = {
        "shout": "active",
        "stale": "broken",
        "dp-dead-worker": "active",
        "dp-group-count": "not needed",
        "dp-group-names": "off",
    }
    assert wanted.items() <= states(result).items()
    assert "vllm 0.35.0; it is for vllm >=0.11.1, <0.23.0" in result.stdout


def test_verify_finds_what_only_applying_shows(sandbox):
    result = davit(sandbox, "patches", "verify", DAVIT_PATCHES_OFF=ONLY_SHOUT)
    assert (result.returncode, states(result)["shout"]) == (0, "active")
    sandbox.write("site/boat/horn.py", "def greet(ship, name): pass")
    assert states(davit(sandbox, "patches"))["shout"] == "active"
    result = davit(sandbox, "patches", "verify", DAVIT_PATCHES_OFF=ONLY_SHOUT)
    assert (result.returncode, states(result)["shout"]) == (1, "broken")
    assert "takes (ship, name)" in result.stdout
    assert "Traceback" not in result.stderr


def test_verify_does_not_pass_a_target_that_cannot_be_imported(sandbox):
    sandbox.write("site/boat/horn.py", "import no_such_library\ndef greet(name): pass")
    result = davit(sandbox, "patches", "verify", DAVIT_PATCHES_OFF=ONLY_SHOUT)
    assert result.returncode == 1
    assert "cannot be imported: ModuleNotFoundError" in result.stdout


def test_run_patches_grandchildren_and_keeps_arguments_and_status(sandbox):
    script = 'python -c "$0"; printf "[%s]" "$@"; exit 7'
    result = davit(sandbox, "run", "--", "sh", "-c", script, GREET, "--help", "a b", "--", "")
    assert (result.returncode, result.stdout) == (7, "ahoy you!\n[--help][a b][--][]")


def test_run_leaves_signals_as_a_shell_would(sandbox):
    assert davit(sandbox, "run", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("command", "variables", "status", "reason"),
    [
        (["no-such-program"], {}, 127, "no-such-program: cannot be run"),
        (["./mine/shout.py"], {}, 126, "Permission denied"),
        ([""], {}, 2, "no command given"),
        (["touch", "ran"], {"DAVIT_PATCHES_OFF": "shuot"}, 2, "no patch is called shuot"),
        (["touch", "ran"], {"DAVIT_PATCHES_PATH": "eager.py"}, 2, "must import ray inside"),
    ],
)
def test_run_refuses(sandbox, command, variables, status, reason):
    sandbox.write("eager.py", "import ray\n" + PATCH)
    result = davit(sandbox, "run", "--", *command, **variables)
    assert (result.returncode, result.stdout) == (status, "")
    assert reason in result.stderr
    assert "Traceback" not in result.stderr
    assert not (sandbox.folder / "ran").exists()


def test_activate_is_idempotent_and_keeps_the_users_path():
    environ = {"PYTHONPATH": "/a:/b", "OTHER": "1"}
    once = davit_patches.activate(environ)
    assert once == {"PYTHONPATH": f"{ROOT}/patches:/a:/b", "OTHER": "1"}
    assert davit_patches.activate(once) == once
    assert environ["PYTHONPATH"] == "/a:/b"
    # An empty entry would put the working directory on every child's path.
    assert davit_patches.activate({"PYTHONPATH": ""}) == {"PYTHONPATH": f"{ROOT}/patches"}


def test_the_fingerprint_tells_nodes_apart_by_what_matters(sandbox):
    def fingerprint(**variables):
        return sandbox.output("import davit_patches as d; print(d.fingerprint())", **variables)

    first = fingerprint()
    assert first.startswith("vllm 0.35.0, ray 2.61.0, dp-dead-worker@")
    sandbox.write("elsewhere/shout.py", PATCH)
    assert fingerprint(DAVIT_PATCHES_PATH="elsewhere", DAVIT_PATCHES_OFF="dp-group-count") == first
    sandbox.write("elsewhere/shout.py", PATCH.replace("!", "?"))
    others = {
        fingerprint(DAVIT_PATCHES_PATH="elsewhere"),
        fingerprint(DAVIT_PATCHES_OFF="dp-dead-worker"),
        fingerprint(DAVIT_PATCHES_RAY_VERSION="2.60.0"),
    }
    assert len(others - {first}) == 3


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


class Environment:
    """A virtual environment with nothing in it but Davit's wheel."""

    def __init__(self, sandbox, wheel):
        self.sandbox, self.python = sandbox, sandbox.folder / "env with space/bin/python"
        venv = [sys.executable, "-m", "venv", "--without-pip", self.python.parent.parent]
        subprocess.run(venv, check=True)
        self.pip("install", "--no-deps", wheel)

    def pip(self, *arguments):
        uv = [ROOT / ".tools/uv/bin/uv", "--offline", "--no-cache", "-q", "pip"]
        subprocess.run([*uv, *arguments, "--python", self.python], check=True)

    def call(self, expression, **variables):
        code = f"from davit.patching import *; raise SystemExit({expression})"
        return self.sandbox.run(self.python, "-c", code, hook=False, **variables)

    def greeting(self):
        """From `python -I`, which ignores PYTHONPATH."""
        code = f"import sys; sys.path.append('site'); {GREET}"
        result = self.sandbox.run(self.python, "-I", "-c", code, hook=False)
        assert result.stderr == ""
        return result.stdout.strip()

    def files(self):
        found = self.python.parent.parent.rglob("*")
        return {path for path in found if "__pycache__" not in path.parts}


@pytest.fixture
def environment(sandbox, wheel):
    return Environment(sandbox, wheel)


def test_a_wheel_patches_another_environment_and_adds_nothing_else_to_it(sandbox, environment):
    sandbox.run(sys.executable, "-m", "venv", "--without-pip", "trainer", hook=False)
    code = f"{GREET}; import importlib.util as u; print(u.find_spec('davit'))"
    result = environment.call(f"run(['trainer/bin/python', '-c', {code!r}])")
    assert (result.stdout, result.stderr) == ("ahoy you!\nNone\n", "")


def test_install_and_uninstall_cover_the_whole_environment(environment):
    before = environment.files()
    assert environment.greeting() == "ahoy you"
    for _ in range(2):
        assert environment.call("install()").returncode == 0
        assert environment.greeting() == "ahoy you!"
    assert "Installed:" in environment.call("list_patches()").stdout
    both = environment.call(f"run([{str(environment.python)!r}, '-c', {GREET!r}])")
    assert both.stdout == "ahoy you!\n"
    for _ in range(2):
        assert environment.call("uninstall()").returncode == 0
        assert environment.greeting() == "ahoy you"
    assert environment.files() == before


def test_removing_davit_first_leaves_a_working_environment(environment):
    environment.call("install()")
    environment.pip("uninstall", "vllm-davit")
    assert environment.greeting() == "ahoy you"


def test_install_refuses_while_a_patch_is_broken(sandbox, environment):
    before = environment.files()
    sandbox.write("site/boat/horn.py", "")
    result = environment.call("install()")
    assert result.returncode == 2
    assert "add shout to DAVIT_PATCHES_OFF" in result.stderr
    assert environment.files() == before


def test_install_says_when_it_cannot_write(environment):
    site = next(environment.python.parent.parent.glob("lib/*/site-packages"))
    (site / "davit_patches.pth").mkdir()  # Permissions would not stop root.
    before = environment.files()
    result = environment.call("install()")
    assert result.returncode == 2
    assert f"{site}{os.sep}davit_patches.pth: cannot be written" in result.stderr
    assert environment.files() == before
