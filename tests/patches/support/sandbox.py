"""A folder with a small package for the hook to patch, so that its rules are quick to test."""

import subprocess
import sys
from textwrap import dedent

import davit_patches
from tests.patches.support.releases import clean_environ

PATCH = """
from davit_patches.api import Patch, Target, wrap

def apply(module):
    wrap(module, "greet", lambda original, name: original(name) + "!", ["name"])

PATCH = Patch(
    symptom="flat", remedy="shouts", upstream="none", retire="never",
    targets=[Target("boat.horn", apply, since="1.2", fixed="1.5", marks=["def greet"])],
)
"""
GREET = "import boat.horn; print(boat.horn.greet('you'))"


class Sandbox:
    """The package `boat`, and a user's patch `shout` that adds "!" to `boat.horn.greet`."""

    def __init__(self, folder):
        self.folder = folder
        self.write("site/boat/__init__.py", "")
        self.write("site/boat/horn.py", "def greet(name): return 'ahoy ' + name")
        self.write("mine/shout.py", PATCH)
        self.set_version("1.3")
        self.environ = clean_environ() | {
            "PYTHONPATH": str(folder / "site"),
            "DAVIT_PATCHES_PATH": str(folder / "mine"),
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    def set_version(self, version):
        self.write("site/boat-0.dist-info/METADATA", f"Name: boat\nVersion: {version}\n")

    def run(self, *command, hook=True, **variables):
        environ = self.environ | variables
        return subprocess.run(
            command,
            env=davit_patches.activate(environ) if hook else environ,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def python(self, code, **options):
        return self.run(sys.executable, self.write("main.py", code), **options)

    def output(self, code, **options):
        """What a script prints. It must succeed, and say nothing on standard error."""
        result = self.python(code, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()
