"""A patch that is due and cannot be applied must stop the program."""

import pytest

from tests.patches.support.sandbox import GREET, PATCH

CHANGES = {
    "renamed": ("def hail(name): pass", "no longer contains `def greet`"),
    "new-signature": ("def greet(ship, name): pass", "takes (ship, name), not (name)"),
    "not-a-function": ("def greet(name): pass\ngreet = 3", "greet is no longer a function"),
}


def assert_stopped(result, *phrases):
    assert (result.returncode, result.stdout) == (1, "")
    for phrase in phrases:
        assert phrase in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_target_fails_the_import(sandbox, change):
    source, reason = CHANGES[change]
    sandbox.write("site/boat/horn.py", source)
    result = sandbox.python("import boat.horn; print('ran on')")
    assert_stopped(result, "PatchError", "shout", reason, "add shout to DAVIT_PATCHES_OFF")
    assert sandbox.output("import boat.horn; print('on')", DAVIT_PATCHES_OFF="shout") == "on"


def test_a_target_that_has_moved_fails_the_import_of_its_package(sandbox):
    (sandbox.folder / "site/boat/horn.py").rename(sandbox.folder / "site/boat/siren.py")
    assert_stopped(sandbox.python("import boat.siren"), "there is no module boat.horn")


def test_a_failure_cannot_be_swallowed_or_retried_away(sandbox):
    sandbox.write("site/boat/horn.py", CHANGES["new-signature"][0])
    code = """
        try:
            import boat.horn
        except Exception:
            pass
        try:
            import boat.horn
        except ImportError:
            pass
    """
    result = sandbox.python(code)
    assert_stopped(result, "PatchError")
    assert result.stderr.count("davit: the patch shout") == 2


def test_a_late_hook_raises_if_the_imported_target_has_changed(sandbox):
    sandbox.write("site/boat/horn.py", CHANGES["new-signature"][0])
    result = sandbox.python("import boat.horn, davit_patches as d; d.install_hook()", hook=False)
    assert_stopped(result, "shout")


def test_a_target_imported_before_start_up_reaches_the_hook_cannot_slip_through(sandbox):
    sandbox.write("site/boat/horn.py", CHANGES["new-signature"][0])
    # What a .pth file that imports the package would bring about.
    code = "import boat.horn, runpy, davit_patches.environment as e\n"
    code += "try: runpy.run_path(e.hook_folder() + '/sitecustomize.py')\n"
    code += "except Exception: print('Python would run on')"
    assert_stopped(sandbox.python(code, hook=False), "shout")


@pytest.mark.parametrize(
    ("version", "stops"),
    [("1.2.dev7+g1a2b3c", False), ("1.3.dev7", True), ("1.5rc1", False), ("1.4.post1", True)],
)
def test_a_build_at_either_end_of_the_range_is_judged_by_its_source(sandbox, version, stops):
    sandbox.set_version(version)
    sandbox.write("site/boat/horn.py", CHANGES["renamed"][0])
    assert sandbox.python("import boat.horn").returncode == stops


BAD_FILES = {
    "syntax": ("def apply(:", "SyntaxError"),
    "no-patch": ("x = 1", "does not set PATCH"),
    "exits": ("raise SystemExit(0)", "SystemExit"),
    "bad-version": (PATCH.replace('"1.2"', '"latest"'), "'latest' is not a release number"),
    "float-version": (PATCH.replace('"1.2"', "1.2"), "1.2 is not a release number"),
    "empty-range": (PATCH.replace('"1.5"', '"1.2"'), "must be later than"),
    "marks-as-text": (PATCH.replace('["def greet"]', '"def greet"'), "list of strings"),
    "imports-ray": ("import ray\n" + PATCH, "must import ray inside `apply`"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_patch_file_stops_only_programs_that_import_vllm_or_ray(sandbox, fault):
    text, reason = BAD_FILES[fault]
    sandbox.write("mine/shout.py", text)
    assert sandbox.output("print('unrelated')") == "unrelated"
    assert_stopped(sandbox.python("import ray"), "shout.py", reason)


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"DAVIT_PATCHES_OFF": "shuot"}, "no patch is called shuot; there are dp-dead-worker"),
        ({"DAVIT_PATCHES_PATH": "/no/such/folder"}, "cannot read /no/such/folder"),
        ({"DAVIT_PATCHES_PATH": "clash"}, "dp_group_count.py has the id of"),
    ],
    ids=["unknown-id", "missing-path", "same-id"],
)
def test_a_bad_setting_is_not_ignored(sandbox, variables, reason):
    sandbox.write("clash/dp_group_count.py", PATCH)
    assert_stopped(sandbox.python(f"import vllm; {GREET}", **variables), reason)
