"""A Plan as text, Markdown, JSON or docker commands. None of them shows a secret."""

from __future__ import annotations

import json

from davit.errors import Fault, Refusal
from davit.plan.types import Plan
from davit.report.document import document
from davit.values import Values

OUTPUTS = ("text", "json", "markdown", "docker")


def render(plan: Plan, values: Values, output: str) -> str:
    """The whole report, without a final newline."""
    if output not in OUTPUTS:
        raise Refusal(Fault("--output", f"{output!r} is unknown", f"use {', '.join(OUTPUTS)}"))
    content = document(plan, values)
    if output == "json":
        return json.dumps(content, indent=2)
    from davit.report.templating import fill

    if output == "docker":
        from davit.report.docker import commands

        return fill("docker", content | commands(plan, values, content))
    from davit.report.drawing import node_rows

    return fill(output, content | {"rows": node_rows(plan)})
