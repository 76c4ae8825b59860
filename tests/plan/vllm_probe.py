"""Asks the installed vLLM. Importing it is slow, so one process answers many questions.

To renew the flag table for a new release:

    export VLLM_LOGGING_LEVEL=ERROR
    python tests/plan/vllm_probe.py table > entrypoint/davit/facts/flags.txt
"""

import argparse
import json
import sys
from pathlib import Path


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


def parsed(parser, argv):
    from vllm.entrypoints.cli.serve import validate_parsed_serve_args

    try:
        args = parser.parse_args(argv[2:])
        validate_parsed_serve_args(args)
    except SystemExit:
        return None
    return {key: value for key, value in vars(args).items() if value != parser.get_default(key)}


def starts(parser, argv, free, total):
    """The check of free memory that a worker makes before it loads the model."""
    from vllm.config import CacheConfig
    from vllm.utils.mem_utils import MemorySnapshot
    from vllm.v1.worker.utils import request_memory

    args = parser.parse_args(argv[2:])
    cache = CacheConfig(
        gpu_memory_utilization=args.gpu_memory_utilization,
        kv_cache_memory_bytes=args.kv_cache_memory_bytes,
        enable_extensible_kv_cache=args.kv_cache_memory_bytes is None,
    )
    seen = MemorySnapshot(free_memory=free, total_memory=total, device="cpu", auto_measure=False)
    try:
        request_memory(seen, cache)
    except ValueError:
        return False
    return True


def transformers_model(family):
    """The family's default config, and the tensors that Transformers makes for it."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(family)
    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(config)
    tensors = {name: list(tensor.shape) for name, tensor in network.named_parameters()}
    return json.loads(config.to_json_string(use_diff=False)), tensors


def answer(questions):
    parser = serve_parser()
    return {
        "table": flag_table(parser),
        "parsed": [parsed(parser, argv) for argv in questions["commands"]],
        "starts": [starts(parser, *question) for question in questions["starts"]],
        "models": {family: transformers_model(family) for family in questions["families"]},
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["table"]:
        sys.stdout.write(flag_table(serve_parser()))
    else:
        path = Path(sys.argv[1])
        path.write_text(json.dumps(answer(json.loads(path.read_text())), default=str))
