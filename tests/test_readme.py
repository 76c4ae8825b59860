"""What the README shows is what Davit prints."""

import re
import subprocess
from pathlib import Path

from tests.plan.helpers import model

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()
VALUES, PLAN, REFUSAL = re.findall(r"```(?:yaml|text)\n(.*?)```", README, re.S)


def test_the_values_and_their_plan():
    assert VALUES in (ROOT / "examples/demo.yaml").read_text()
    argv = ["davit", "plan", "-f", "examples/demo.yaml"]
    assert PLAN in subprocess.check_output(argv, cwd=ROOT, text=True)


def test_the_refusal():
    command, _, shown = REFUSAL.partition("\n")
    argv = [*command.split()[1:], "--set", f"model.name={model('qwen3-235b')}"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, shown)


def test_every_link_in_the_docs_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
                assert anchor in [each.lower().replace(" ", "-") for each in headings], page
