"""The hook's rules, each in a fresh interpreter."""

import shutil
import sys

import pytest

from tests.patches.support.releases import ROOT
from tests.patches.support.sandbox import GREET, PATCH


def test_a_users_patch_applies_only_under_the_hook(sandbox):
    assert sandbox.output(GREET) == "ahoy you!"
    assert sandbox.output(GREET, hook=False) == "ahoy you"


def test_start_up_is_silent_and_imports_only_the_hook(sandbox, tmp_path):
    # A bare environment, as the .pth files of ours import half of the standard library.
    sandbox.run(sys.executable, "-m", "venv", "--without-pip", "bare", hook=False)
    command = [tmp_path / "bare/bin/python", "-c", "import sys; print(*sys.modules, *sys.path)"]
    without = sandbox.run(*command, hook=False, DAVIT_PATCHES_PATH="")
    under = sandbox.run(*command, DAVIT_PATCHES_PATH="")
    assert under.stderr == ""
    added = set(under.stdout.split()) - set(without.stdout.split()) - {"sitecustomize"}
    assert added == {"__future__", "davit_patches", "davit_patches.hook", str(ROOT / "patches")}


def test_a_target_is_not_imported_for_its_patch(sandbox):
    assert sandbox.output("import sys, boat; print('boat.horn' in sys.modules)") == "False"


@pytest.mark.parametrize("hook", [True, False])
def test_installing_again_or_late_patches_once(sandbox, hook):
    code = f"""
        import boat.horn, davit_patches, sys
        davit_patches.install_hook()
        davit_patches.install_hook()
        {GREET}
        print(sum("davit_patches" in type(finder).__module__ for finder in sys.meta_path))
    """
    assert sandbox.output(code, hook=hook) == "ahoy you!\n1"


@pytest.mark.parametrize(
    "again",
    ["importlib.reload(boat.horn)", "del sys.modules['boat.horn']; import boat.horn"],
    ids=["reload", "reimport"],
)
def test_a_module_that_runs_again_is_patched_again(sandbox, again):
    assert sandbox.output(f"import boat.horn, importlib, sys; {again}; {GREET}") == "ahoy you!"


def test_a_name_taken_while_the_package_imports_is_the_patched_one(sandbox):
    sandbox.write("site/boat/__init__.py", "from boat.horn import greet")
    assert sandbox.output("import boat; print(boat.greet('you'))") == "ahoy you!"


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_children_are_patched(sandbox, method):
    code = f"""
        import multiprocessing
        def child():
            {GREET}
        if __name__ == "__main__":
            process = multiprocessing.get_context({method!r}).Process(target=child)
            process.start()
            process.join()
    """
    assert sandbox.output(code) == "ahoy you!"


def test_a_relative_patch_path_holds_in_a_child_elsewhere(sandbox):
    result = sandbox.run(
        "sh", "-c", 'cd / && "$0" -c "$1"', sys.executable, GREET, DAVIT_PATCHES_PATH="mine"
    )
    assert result.stdout == "ahoy you!\n"


def test_threads_that_import_at_once_all_get_the_patched_module(sandbox):
    sandbox.write("site/boat/__init__.py", "import time; time.sleep(0.05)")
    sandbox.write(
        "mine/shout.py", PATCH.replace("    wrap(", "    import time; time.sleep(0.2); wrap(")
    )
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def greet(_):
            from boat.horn import greet
            return greet("you")
        print(set(ThreadPoolExecutor(16).map(greet, range(16))))
    """
    assert sandbox.output(code) == "{'ahoy you!'}"


def test_a_patched_module_keeps_its_real_loader_and_source(sandbox):
    code = """
        import importlib.resources, importlib.util, inspect, pickle
        print(importlib.util.find_spec("boat").loader.is_package("boat"))
        import boat.horn
        print(type(boat.horn.__loader__).__name__, type(boat.__spec__.loader).__name__)
        print(importlib.resources.files("boat").joinpath("horn.py").is_file())
        print(inspect.getsource(boat.horn.greet).split("(")[0])
        print(pickle.loads(pickle.dumps(boat.horn.greet))("you"))
    """
    assert sandbox.output(code).splitlines() == [
        "True",
        "SourceFileLoader SourceFileLoader",
        "True",
        "def greet",
        "ahoy you!",
    ]


@pytest.mark.parametrize("position", [0, 1])
def test_another_hook_that_asks_every_finder_works_beside_ours(sandbox, position):
    code = f"""
        import importlib.util, sys
        class Other:
            busy, seen = False, []
            def find_spec(self, name, path=None, target=None):
                if name == "boat.horn" and not self.busy:
                    self.busy = True
                    self.seen.append(name)
                    return importlib.util.find_spec(name)
        sys.meta_path.insert({position}, Other())
        {GREET}
        print(Other.seen)
    """
    assert sandbox.output(code) == "ahoy you!\n['boat.horn']"


def test_the_shadowed_sitecustomize_runs_once_and_is_the_one_imported(sandbox):
    sandbox.write("site/sitecustomize.py", "print('theirs'); OWNER = 'them'; import boat.horn")
    code = f"import sitecustomize; print(sitecustomize.OWNER); {GREET}"
    assert sandbox.output(code) == "theirs\nthem\nahoy you!"


def test_a_failing_shadowed_sitecustomize_is_reported_and_the_patches_hold(sandbox):
    sandbox.write("site/sitecustomize.py", "raise ValueError('their fault')")
    result = sandbox.python(GREET)
    assert "their fault" in result.stderr
    assert result.stdout == "ahoy you!\n"


def test_two_copies_of_the_hook_chain_to_the_third_sitecustomize(sandbox, tmp_path):
    shutil.copytree(ROOT / "patches", tmp_path / "copy")
    sandbox.write("site/sitecustomize.py", "print('theirs')")
    assert (
        sandbox.output(GREET, PYTHONPATH=f"{tmp_path}/copy:{tmp_path}/site") == "theirs\nahoy you!"
    )


def test_a_folder_named_like_the_package_is_left_alone(sandbox):
    shutil.rmtree(sandbox.folder / "site/boat")
    sandbox.write("site/boat/session.log", "")
    assert sandbox.output("import boat; print(boat.__spec__.origin)") == "None"


@pytest.mark.parametrize("off", ["shout", "dp_group_count, shout", "all"])
def test_a_patch_can_be_switched_off(sandbox, off):
    assert sandbox.output(GREET, DAVIT_PATCHES_OFF=off) == "ahoy you"


def test_switching_one_off_leaves_the_others(sandbox):
    sandbox.write("mine/then_ask.py", PATCH.replace('"!"', '"?"'))
    assert sandbox.output(GREET) == "ahoy you!?"
    assert sandbox.output(GREET, DAVIT_PATCHES_OFF="shout") == "ahoy you?"


@pytest.mark.parametrize(
    ("version", "greeting"),
    [
        ("1.1.9", "ahoy you"),
        ("1.2rc1", "ahoy you!"),
        ("1.4+cu129", "ahoy you!"),
        ("1.5", "ahoy you"),
    ],
)
def test_the_installed_version_decides(sandbox, version, greeting):
    sandbox.set_version(version)
    assert sandbox.output(GREET) == greeting


def test_the_packages_own_version_outranks_other_metadata_and_the_user_both(sandbox):
    sandbox.write("site/boat/_version.py", "__version__ = version = '0.1.dev1+g1a2b3c'")
    assert sandbox.output(GREET) == "ahoy you"
    assert sandbox.output(GREET, DAVIT_PATCHES_BOAT_VERSION="1.3") == "ahoy you!"
