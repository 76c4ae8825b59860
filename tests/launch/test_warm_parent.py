"""The warm parent, with small modules in vLLM's place."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from davit.launch.warm import client
from davit.launch.warm.handle import WarmParent
from testbed.programs import until

MODULES = {
    "plain": "import os\nPID = os.getpid()\nSEEN = os.environ.get('READ')\nos.environ['SET'] = 'x'",
    "threaded": "import threading, time\nthreading.Timer(999, print).start()",
    "broken": "raise RuntimeError('no such driver')",
    "on_gpu": "import sys, types\nsys.modules['torch'] = types.SimpleNamespace("
    "cuda=types.SimpleNamespace(is_initialized=lambda: True))",
    "parallel": "import torch\ntorch.set_num_threads(2)\ntorch.ones(10**7).sum()",
}
WAS_FORKED = "import os, plain; print(plain.PID != os.getpid())"


class Popens:
    """Starts the parent as a Family does, but leaves the reaping to pytest's own process."""

    def start(self, argv, env, on_line, stdin):
        self.process = subprocess.Popen(
            argv, env=env, stdin=stdin, stdout=subprocess.PIPE, text=True
        )


@pytest.fixture
def warm(tmp_path_factory):
    folder, family = tmp_path_factory.mktemp("w"), Popens()
    for name, source in MODULES.items():
        (folder / f"{name}.py").write_text(source)
    env = os.environ | {"PYTHONPATH": str(folder), client.SOCKET: str(folder / "warm")}

    class Warm:
        def start(self, *steps):
            self.parent = WarmParent(family, folder, env, steps, print)
            self.parent.ensure()
            self.process = family.process
            return self

        def spawn(self, *arguments, variables=None, **options):
            argv, given = [*self.parent.python, *arguments], env | (variables or {})
            return subprocess.Popen(argv, env=given, stdout=subprocess.PIPE, text=True, **options)

        def python(self, code, **options):
            return self.spawn("-c", code, **options).communicate(timeout=60)[0].strip()

    yield Warm()
    family.process.kill()
    family.process.communicate()


def test_a_fork_has_the_clients_arguments_variables_folder_and_files(warm, tmp_path):
    ours, theirs = socket.socketpair()
    code = (
        "import os, sys, plain\n"
        "forked = plain.PID != os.getpid()\n"
        "print(forked, sys.argv, *map(os.getenv, ['NEW', 'SET']), os.getcwd())\n"
        f"os.write({theirs.fileno()}, b'hello'); sys.exit(7)"
    )
    options = {"variables": {"NEW": "1"}, "cwd": tmp_path, "pass_fds": [theirs.fileno()]}
    process = warm.start("plain", "absent.module").spawn("-c", code, "a b", **options)
    assert process.communicate()[0] == f"True ['-c', 'a b'] 1 x {tmp_path}\n"
    assert (process.returncode, ours.recv(5)) == (7, b"hello")


def test_multiprocessings_children_are_forked_too(warm):
    code = (
        "import multiprocessing\n"
        f"multiprocessing.get_context('spawn').Process(target=exec, args=({WAS_FORKED!r},)).start()"
    )
    assert warm.start("plain").python(code) == "True"


@pytest.mark.parametrize("name", ["READ", "LD_LIBRARY_PATH", "PYTHONHASHSEED"])
def test_a_variable_that_shaped_the_imports_means_an_ordinary_start(warm, name):
    assert warm.start("plain").python(WAS_FORKED, variables={name: "1"}) == "False"
    assert f"its {name} differs" in warm.process.stdout.readline()


@pytest.mark.parametrize(
    ("step", "reason"),
    [("on_gpu", "CUDA is initialised"), ("threaded", "a thread"), ("broken", "no such driver")],
)
def test_a_step_that_makes_forking_unsafe_is_dropped(warm, step, reason):
    warm.start("plain", step)
    assert warm.python(f"import sys; print({step!r} in sys.modules); {WAS_FORKED}") == "False\nTrue"
    assert reason in warm.process.stdout.readline()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_client_ends_the_fork_and_its_children(warm, number):
    code = (
        "import os, subprocess, time\n"
        "print(os.getpid(), subprocess.Popen(['sleep', '999']).pid, flush=True); time.sleep(999)"
    )
    process = warm.start("plain").spawn("-c", code)
    pids = [int(word) for word in process.stdout.readline().split()]
    process.send_signal(number)
    assert process.wait(60) == -number
    until(lambda: not any(map(psutil.pid_exists, pids)), "both to end", 60)


def test_a_fork_can_compute_in_parallel_after_the_parent_has(warm):
    code = "import torch; torch.set_num_threads(2); print(int(torch.ones(10**7).sum()))"
    assert warm.start("plain", "parallel").python(f"{code}; {WAS_FORKED}") == "10000000\nTrue"


def test_a_fork_takes_the_clients_numa_binding(warm):
    cpu, bound = min(os.sched_getaffinity(0)), [2, 1, *[0] * 15]  # MPOL_BIND, to node 0

    def bind():
        os.sched_setaffinity(0, [cpu])
        client.memory_policy(bound)

    code = (
        f"{WAS_FORKED}; from davit.launch.warm.client import memory_policy\n"
        "print(os.sched_getaffinity(0), memory_policy())"
    )
    policy = client.memory_policy() and bound  # None where the kernel has no NUMA, or forbids it
    assert warm.start("plain").python(code, preexec_fn=bind) == f"True\n{ {cpu} } {policy}"


def test_without_a_parent_python_starts_as_ever(warm):
    warm.start("plain").process.kill()
    warm.process.wait()
    assert warm.python(WAS_FORKED) == "False"


@pytest.mark.parametrize(("status", "hazard"), [(3, "None"), (0, "CUDA is initialised")])
def test_the_driver_itself_is_asked(status, hazard):
    """A library can initialise CUDA behind PyTorch's back. 3 is CUDA_ERROR_NOT_INITIALIZED."""
    code = (
        "import ctypes, types\n"
        f"driver = types.SimpleNamespace(cuDeviceGetCount=lambda _: {status})\n"
        "ctypes.CDLL = lambda *_, **__: driver\n"
        "from davit.launch.warm.safety import fork_hazard; print(fork_hazard())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == hazard
