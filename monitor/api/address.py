"""The socket that the server listens on, and the URL that reaches it."""

import errno
import ipaddress
import socket

from monitor.model.errors import TrainmonError

DEFAULT_PORT = 8765
PORTS_TO_TRY = 100


def listen(host: str, port: int | None, *, loopback_only: bool) -> socket.socket:
    """With no port, takes the first free one from the default up."""
    family, address = _resolve(host)
    if loopback_only and not ipaddress.ip_address(address).is_loopback:
        raise TrainmonError(
            f"Other machines can reach {host}, so it needs a token: set --token or TRAINMON_TOKEN."
        )
    ports = range(DEFAULT_PORT, DEFAULT_PORT + PORTS_TO_TRY) if port is None else [port]
    for candidate in ports:
        try:
            listener = socket.create_server((address, candidate), family=family)
        except OverflowError:
            raise TrainmonError(f"{port} is no port: choose one from 0 to 65535.") from None
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                reason = error.strerror or error
                raise TrainmonError(f"Cannot listen on {host}:{candidate}: {reason}") from error
        else:
            # Connections inherit this; without it a small answer waits 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    taken = f"Port {port} is" if port else f"Ports {ports[0]} to {ports[-1]} are"
    raise TrainmonError(f"{taken} already in use on {host}: choose another with --port.")


def url_of(listener: socket.socket) -> str:
    """As seen from this machine."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        raise TrainmonError(f"Cannot listen on {host!r}: no such host.") from error
    # `localhost` names both families, and tunnels and containers expect IPv4.
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])
