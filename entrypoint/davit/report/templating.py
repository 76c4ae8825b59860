"""Fills the templates. Each filter makes a user's text inert in one kind of output."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from davit.plan.words import counted, size
from davit.report.drawing import memory_bar

WIDTH = 100


def printable(text: object) -> str:
    """Control characters would steer a terminal, or end a line or a comment."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(chr(b) if _is_plain(b) else f"\\x{b:02x}" for b in word.encode()) + "'"


def _is_plain(byte: int) -> bool:
    return 32 <= byte < 127 and chr(byte) not in "'\\"


def command_lines(argv: Iterable[str], env: Mapping[str, str]) -> str:
    """A command that can be pasted: one variable or flag to a line."""
    lines = [f"{name}={shell_word(value)}" for name, value in env.items()]
    for position, word in enumerate(argv):
        if position == 0 or word.startswith("--"):
            lines.append("  " * bool(position) + shell_word(word))
        else:
            lines[-1] += " " + shell_word(word)
    return " \\\n".join(lines)


def markdown_text(text: object) -> str:
    """Escapes markup, and breaks up what GitHub would turn into a mention or a link."""
    escaped = re.sub(r"[\\`*_\[\]|~$!#]", r"\\\g<0>", printable(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|(?<=www)\.", r"\g<0>&#8203;", escaped)


def markdown_code(text: object) -> str:
    text = printable(text)
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def bullet(text: str) -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent="  - ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )


def fill(name: str, context: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (printable, command_lines, markdown_text, markdown_code, fenced, bullet)
    environment.filters |= {f.__name__: f for f in (*filters, size, counted, memory_bar)}
    return environment.get_template(f"{name}.j2").render(context).strip("\n")
