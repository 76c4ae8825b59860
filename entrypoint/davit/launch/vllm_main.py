"""The `vllm` command, of this very interpreter, whatever PATH holds. Runs as a child."""

import sys

from davit.launch.warm.child import set_title

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    set_title(["vllm", *sys.argv[1:3]])
    sys.exit(main())
