"""vLLM's own parser for `vllm serve`. For children only: it imports vLLM."""

from __future__ import annotations

from typing import Any, NoReturn


def serve_parser() -> tuple[Any, Any]:
    """The parser, which raises ValueError, and the command, which validates what it parsed."""
    from vllm.entrypoints.cli import serve
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    class Parser(FlexibleArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise ValueError(message)

    parser, command = Parser(), serve.ServeSubcommand()
    command.subparser_init(parser.add_subparsers(dest="subparser"))
    return parser, command
