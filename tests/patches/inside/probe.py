"""Runs in a release's own environment: calls "module.function" for each line on standard input."""

import importlib
import json
import os
import sys
import traceback

if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1]), "w") as answers:
        for line in sys.stdin:
            name, args, kwargs = json.loads(line)
            module, _, function = name.rpartition(".")
            try:
                result = getattr(importlib.import_module(module), function)(*args, **kwargs)
                answer = {"result": result}
            except Exception as error:
                text = f"{type(error).__name__}: {error}"
                answer = {"error": text, "traceback": traceback.format_exc()}
            print(json.dumps(answer), file=answers, flush=True)
