"""The programs that `make test-setup` installs, and the chart as they render it."""

import json
import os
import subprocess
import time
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/davit"
TOOLS = ROOT / ".tools"
HELMS = {"helm3": TOOLS / "helm3/bin/helm", "helm4": TOOLS / "kube/bin/helm"}

ONE_GPU = {"model": {"name": "Qwen/Qwen3-8B"}, "pools": {"l40s": {"gpu": "L40S"}}}
TWO_NODES = {**ONE_GPU, "pools": {"h100": {"gpu": "H100-80GB", "nodes": 2, "gpusPerNode": 8}}}


def run(*command, check=True, env=None, **options):
    """Standard error is mixed into standard output unless `stderr` is given."""
    options.setdefault("stderr", subprocess.STDOUT)
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )
    assert not (check and done.returncode), f"{command}:\n{done.stdout}\n{done.stderr or ''}"
    return done


def until(condition, seconds=120, every=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(every)
    return result


class Manifest(list):
    def all(self, kind):
        return [thing for thing in self if thing["kind"] == kind]

    def one(self, kind, name=None):
        (found,) = (t for t in self.all(kind) if name in (None, t["metadata"]["name"]))
        return found

    def nodes(self):
        """The first replica's pod templates, the head first."""
        spec = self.all("RayCluster")[0]["spec"]
        return [g["template"] for g in (spec["headGroupSpec"], *spec.get("workerGroupSpecs", []))]

    def hook(self, name):
        return self.one("Job", name)["spec"]["template"]

    def templates(self):
        jobs = [job["spec"]["template"] for job in self.all("Job")]
        return [*self.nodes(), *jobs, *self.all("Pod")]

    def revision(self):
        return self.nodes()[0]["metadata"]["annotations"]["davit/revision"]


def template(values, *flags, release="q", helm="helm4", chart=CHART):
    text = values if isinstance(values, str) else json.dumps(values)
    command = (HELMS[helm], "template", release, chart, "-f", "-", *flags)
    return run(*command, input=text, check=False, stderr=subprocess.PIPE)


def render(values, *flags, **options):
    done = template(values, *flags, **options)
    assert done.returncode == 0, done.stderr
    return Manifest(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def container(pod):
    return pod["spec"]["containers"][0]


def given(pod, name):
    """The JSON that the pod reads as /etc/davit/NAME.json."""
    return json.loads(pod["metadata"]["annotations"][f"davit/{name}"])
