"""Asks the installed vLLM. Importing it is slow, so one process answers many questions.

`python tests/plan/vllm_probe.py table > entrypoint/davit/facts/flags.txt` renews the flag table.
"""

import argparse
import sys


def serve_parser():
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    # The parser's defaults need some platform; its flags are the same on all.
    vllm.platforms._current_platform = CpuPlatform()
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return make_arg_parser(FlexibleArgumentParser())


def flag_table(parser):
    rows = []
    for action in parser._actions:
        negative = getattr(action, "negative_option_strings", ())
        names = [name.lstrip("-") for name in action.option_strings if name not in negative]
        if not names:
            continue
        if isinstance(action, argparse.BooleanOptionalAction):
            kind = "switch"
        elif isinstance(action, argparse._AppendAction):
            kind = "repeat"
        else:
            kind = {0: "bare", "+": "list", "*": "list"}.get(action.nargs, "value")
        names.sort(key=lambda name: len(name) == 1)
        rows.append(" ".join([names[0], kind, *names[1:]]))
    return "".join(f"{row}\n" for row in sorted(rows))


if __name__ == "__main__" and sys.argv[1:] == ["table"]:
    sys.stdout.write(flag_table(serve_parser()))
