"""This node's address and interface, found without sending a packet, and its ports."""

from __future__ import annotations

import contextlib
import errno
import http.client
import ipaddress
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from davit.errors import Fault, Refusal

VIRTUAL = ("docker", "br-", "virbr", "cni", "podman")
"""Bridges that lead only to this host's own containers."""


@dataclass(frozen=True)
class Address:
    ip: str
    interface: str

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback


def addresses() -> list[Address]:
    """Those that other hosts are likeliest to reach come first."""
    up = {name for name, state in psutil.net_if_stats().items() if "up" in state.flags.split(",")}
    found = [
        Address(entry.address, name)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
        and name in up
        and not entry.address.startswith("fe80")
    ]
    default = _default_interface()
    return sorted(
        found,
        key=lambda each: (
            each.is_loopback,
            each.interface != default,
            each.interface.startswith(VIRTUAL),
            ":" in each.ip,
        ),
    )


def _default_interface() -> str | None:
    with contextlib.suppress(OSError):
        rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
        defaults = [(int(row[6]), row[0]) for row in rows if row[1] == row[7] == "00000000"]
        return min(defaults)[1] if defaults else None
    return None


def own_address(given: str | None, toward: str | None = None) -> Address:
    """`given` if it is this host's; else the one that the route to `toward` leaves from.

    Raises OSError while `toward` has no address or no route.
    """
    known = addresses()
    if given is None and toward is not None:
        family, kind, _, _, target = socket.getaddrinfo(toward, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            given = probe.getsockname()[0]
    if given is None and known:
        return known[0]
    with contextlib.suppress(ValueError):
        wanted = ipaddress.ip_address((given or "").strip())
        for each in known:
            if ipaddress.ip_address(each.ip) == wanted or (wanted.is_loopback and each.is_loopback):
                return Address(str(wanted), each.interface)
    have = ", ".join(f"{each.ip} ({each.interface})" for each in known) or "none"
    raise Refusal(
        Fault(
            "--address",
            f"{given} is not an IP address of this host, which has {have}",
            "give one of those, here or in DAVIT_ADDRESS or VLLM_HOST_IP; "
            "a container needs --network host",
        )
    )


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_port(text: str) -> tuple[str, int | None]:
    """HOST, HOST:PORT, IPV6 or [IPV6]:PORT."""
    host, colon, port = text.strip().rpartition(":")
    if not colon or (":" in host and not host.endswith("]")):
        host, port = text.strip(), ""
    bad_port = port and not (port.isascii() and port.isdigit() and 0 < int(port) < 65536)
    try:
        readable = bool(host.encode("idna")) and host.isprintable() and not set(host) & set("/ @")
    except UnicodeError:
        readable = False
    if bad_port or not readable:
        fix = "give the head's name or address, as in --join 10.0.0.1"
        raise Refusal(Fault("--join", f"{text!r} is not HOST or HOST:PORT", fix))
    return host.strip("[]"), int(port) if port else None


def listen(host: str, port: int) -> socket.socket:
    """An empty host means every address, of both families where the kernel has both."""
    if not host and socket.has_dualstack_ipv6():
        return socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def port_fault(key: str, host: str, port: int) -> Fault | None:
    try:
        listen(host, port).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            reason = f"cannot listen on {with_port(host or '*', port)}: {error.strerror}"
            return Fault(key, reason, f"set {key} to a port above 1023, on an address of this host")
        return Fault(key, f"{port} is in use{_holder(port)}", f"stop that, or change {key}")
    return None


def _holder(port: int) -> str:
    with contextlib.suppress(psutil.Error, OSError):
        for each in psutil.net_connections("tcp"):
            if each.status == "LISTEN" and each.laddr and each.laddr.port == port and each.pid:
                return f" by {psutil.Process(each.pid).name()} (process {each.pid})"
    return ""


def ask(
    host: str,
    port: int,
    path: str,
    *,
    timeout: float,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> tuple[int, bytes]:
    """One HTTP request, never through a proxy. Raises OSError if there is no whole answer."""
    connection = (
        http.client.HTTPSConnection(host, port, timeout=timeout, context=tls)
        if tls
        else http.client.HTTPConnection(host, port, timeout=timeout)
    )
    try:
        sent = {"Content-Type": "application/json", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, body, sent)
        response = connection.getresponse()
        return response.status, response.read()
    except http.client.HTTPException as error:
        raise OSError(f"the answer is not HTTP ({type(error).__name__})") from None
    finally:
        connection.close()
