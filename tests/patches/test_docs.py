import re

from davit_patches import catalog, table
from tests.patches.support.releases import ROOT


def test_the_table_is_current():
    page = (ROOT / "docs/patches.md").read_text()
    assert table.refreshed(page) == page, "run `make patches-table`"


def test_every_patch_says_what_it_is_for():
    for entry in catalog.entries({}):
        assert entry.patch.symptom and entry.patch.remedy and entry.patch.retire
        assert entry.patch.upstream.startswith("https://github.com/")
        assert all(target.marks for target in entry.patch.targets)


def test_the_example_patch_applies_to_the_real_vllm(sandbox):
    example = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/writing-patches.md").read_text(), re.S
    )
    sandbox.write("mine/shout.py", example[1])
    result = sandbox.run("davit", "patches", "verify", hook=False)
    assert result.returncode == 0
    assert re.search(r"^shout +active", result.stdout, re.M)
