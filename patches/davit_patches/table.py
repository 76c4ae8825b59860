"""Writes the table of patches into a page: python -m davit_patches.table docs/patches.md"""

from __future__ import annotations

import sys

from davit_patches import catalog

START = "<!-- Generated from the patch files by `make patches-table`. -->\n"
END = "<!-- End of the generated table. -->\n"


def table() -> str:
    rows = [["What you see", "Releases", "Patch", "What it does", "It can go"], ["---"] * 5]
    for entry in catalog.entries({}):
        assert entry.patch, entry.error
        patch = entry.patch
        source = f"../patches/davit_patches/builtin/{entry.id.replace('-', '_')}.py"
        links = f"[`{entry.id}`]({source}) ([upstream]({patch.upstream}))"
        cells = [patch.symptom, f"`{patch.releases}`", links, patch.remedy, patch.retire]
        rows.append([cell.replace("|", "\\|") for cell in cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def refreshed(page: str) -> str:
    before, rest = page.split(START)
    return f"{before}{START}\n{table()}\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        text = refreshed(file.read())
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        file.write(text)
