"""Keeps PyTorch's rendezvous servers off the machine's other interfaces."""

from __future__ import annotations

import socket
import sys
from typing import Any

import torch.distributed


def confine_stores() -> None:
    """A TCPStore listens on every interface, whatever its host, unless it is handed a socket."""
    real = torch.distributed.TCPStore

    def store(host_name: str, port: int, *args: Any, **kwargs: Any) -> Any:
        is_master = args[1] if len(args) > 1 else kwargs.get("is_master", False)
        if is_master and kwargs.get("master_listen_fd") is None:
            kwargs["master_listen_fd"] = socket.create_server((host_name, port)).detach()
        return real(host_name, port, *args, **kwargs)

    sys.modules["torch.distributed.rendezvous"].TCPStore = store  # type: ignore[attr-defined]
