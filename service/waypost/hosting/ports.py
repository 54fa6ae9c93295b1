"""Opens listening sockets, and names the addresses at which they are reached."""

import os
import socket

from waypost.settings import LOOPBACK, StartupError, address

_EVERYWHERE = {"0.0.0.0": LOOPBACK, "::": "::1"}


def listen(host: str, port: int, purpose: str, *, reuse_port: bool = False) -> socket.socket:
    """`purpose` is the first word of the port's setting: grpc, http or metrics."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=1024, reuse_port=reuse_port, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is not known"
        raise StartupError(
            f"cannot listen on {address(host, port)}: {cause}. Check WAYPOST_HOST and WAYPOST_{purpose.upper()}_PORT"
        ) from None


def port_of(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])


def local_address(host: str, port: int) -> str:
    """Where a process on this machine reaches a server that listens on `host`."""
    return address(_EVERYWHERE.get(host, host), port)
