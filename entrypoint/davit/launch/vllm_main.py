"""The `vllm` command, of this very interpreter, whatever PATH holds. Runs as a child."""

import sys

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    sys.exit(main())
