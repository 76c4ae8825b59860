import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

import davit_patches
from davit_patches import versions
from davit_patches.versions import Verdict


@pytest.mark.parametrize(
    ("version", "verdict"),
    [
        ("0.11.0", "NO"),
        ("0.11.0.post1", "NO"),
        ("0.9.2", "NO"),
        ("0.11.1rc1", "MAYBE"),
        ("0.11.1.dev12+cu129", "MAYBE"),
        ("0.11.1rc2.dev3+g1a2b3c.d20251020", "MAYBE"),
        ("0.11.1", "YES"),
        ("v0.11.1", "YES"),
        ("0.11.1+cu129", "YES"),
        ("0.15.0rc1", "YES"),
        ("0.22.1.post1", "YES"),
        ("0.22.2.dev40+g1a2b3c", "YES"),
        ("0.23.0rc1", "MAYBE"),
        ("0.23", "NO"),
        ("0.23.0+rocm700", "NO"),
        ("0.100.0", "NO"),
    ],
)
def test_verdicts(version, verdict):
    assert versions.judge(version, "0.11.1", "0.23.0") is Verdict[verdict]


@pytest.mark.parametrize("version", ["0.1.dev1+g1a2b3c", "0.0.0", "dev", "unknown", ""])
def test_a_build_that_does_not_know_its_release_counts_as_the_newest(version):
    assert not versions.is_known(version)
    assert versions.judge(version, "0.11.1", "0.23.0") is Verdict.NO
    assert versions.judge(version, "0.11.1", None) is Verdict.YES


numbers = st.lists(st.integers(0, 3), max_size=3).map(lambda n: ".".join(map(str, [1, *n])))
releases = st.builds("{}{}".format, numbers, st.sampled_from(["", ".post0", ".post1"]))
endings = st.sampled_from(["", "a1", "rc1", ".dev3", "rc1.dev3", ".post1", ".post1.dev2"])
builds = st.builds("{}{}{}".format, numbers, endings, st.sampled_from(["", "+cu129"]))


@settings(derandomize=True, max_examples=500, deadline=None)
@given(builds, releases, releases)
def test_a_definite_verdict_agrees_with_pep_440(build, one, other):
    since, fixed = sorted([one, other], key=Version)
    verdict = versions.judge(build, since, fixed)
    if verdict is Verdict.MAYBE:
        assert Version(build).is_prerelease
    else:
        assert (verdict is Verdict.YES) == (Version(since) <= Version(build) < Version(fixed))


@pytest.mark.parametrize(
    ("name", "package", "before", "first", "last", "after"),
    [
        ("dp-group-count", "vllm", "0.11.0", "0.11.1", "0.22.1", "0.23.0"),
        ("dp-node-ip-keys", "vllm", "0.11.0", "0.11.1", "0.22.1", "0.23.0"),
        ("ray-local-world-size", "vllm", "0.11.0", "0.11.1", "0.11.1.post1", "0.11.2"),
        ("process-weights-import", "vllm", "0.8.4", "0.8.5", "0.8.5.post1", "0.9.0"),
        ("ray-usage-stats-off", "ray", "2.47.1", "2.48.0", "3.0.0.dev0", "2.10.0"),
    ],
)
def test_the_ends_of_each_range(name, package, before, first, last, after):
    due = [name in davit_patches.due({package: v}, {}) for v in (before, first, last, after)]
    assert due == [False, True, True, False]


def test_due_leaves_out_what_is_off_and_packages_that_are_not_named():
    assert davit_patches.due({"ray": "2.61.0"}, {}) == ("ray-usage-stats-off",)
    assert davit_patches.due({"ray": "2.61.0"}, {"DAVIT_PATCHES_OFF": "ray-usage-stats-off"}) == ()
