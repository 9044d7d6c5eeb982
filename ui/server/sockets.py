"""Opens the socket that a server listens on."""

import errno
import ipaddress
import socket

from pipeline import FrametalkError


def open_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FrametalkError(f"Port {port} is already in use; choose another with --port.") from error
        raise FrametalkError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error


def is_local(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback
