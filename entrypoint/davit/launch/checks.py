"""The checks that need vLLM itself: its patches and its argument parser. Runs as a child.

    python -m davit.launch.checks QUESTION.json ANSWER.json

The question maps each engine's key prefix to its command. The answer lists faults.
"""

from __future__ import annotations

import json
import sys
from dataclasses import astuple
from pathlib import Path

import davit_patches
from davit.errors import Fault
from davit.launch.vllm_parser import serve_parser


def patch_faults() -> list[Fault]:
    return [
        Fault(
            f"patch {status.id}",
            f"is broken here: {status.detail}",
            f"to go on without it, add {status.id} to DAVIT_PATCHES_OFF",
        )
        for status in davit_patches.verify()
        if status.state == "broken"
    ]


def flag_faults(commands: dict[str, list[str]]) -> list[Fault]:
    faults = []
    for key, argv in commands.items():
        parser, command = serve_parser()
        try:
            command.validate(parser.parse_args(argv[1:]))
        except (ValueError, TypeError, KeyError, OSError) as error:
            reason = " ".join(str(error).split())[:600]
            fix = "correct or remove it; `vllm serve --help=all` lists the flags"
            faults.append(Fault(f"{key}vllm.args", f"vLLM refuses them: {reason}", fix))
    return faults


def main(question: str, answer: str) -> None:
    faults = patch_faults() or flag_faults(json.loads(Path(question).read_text()))
    Path(answer).write_text(json.dumps([astuple(fault) for fault in faults]))


if __name__ == "__main__":
    main(*sys.argv[1:])
