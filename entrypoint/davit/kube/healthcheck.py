"""The image's HEALTHCHECK. It is run as a script without site-packages, to start at once."""

import http.client
import os
import sys
from pathlib import Path

DEFAULT_PORT = 9400


def main() -> int:
    try:
        port = int(Path(os.environ.get("TMPDIR", "/tmp"), "davit-status-port").read_text())
    except (OSError, ValueError):
        port = DEFAULT_PORT
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/readyz")
        response = connection.getresponse()
        print(response.status, response.read(200).decode(errors="replace"))
    except (OSError, http.client.HTTPException) as error:
        print(f"port {port}: {error}")
        return 1
    return 0 if response.status == 200 else 1


if __name__ == "__main__":
    sys.exit(main())
