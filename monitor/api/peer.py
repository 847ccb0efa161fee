"""Finds out whether the other end of a loopback connection belongs to our own user."""

import ipaddress
import os
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

SOCKET_TABLES = Path("/proc/net")

Address = tuple[str, int]


class Peer:
    """One connection's client. It is looked up once, and only if a request depends on it."""

    def __init__(self, client: Address, server: Address) -> None:
        self._client, self._server = client, server

    @cached_property
    def is_own_user(self) -> bool:
        if not (SOCKET_TABLES / "tcp").exists():
            return self._is_held_by_own_process()
        # A client that uses IPv6 sockets for everything, as Java does, is in the second table.
        owners = (self._uid_in(table) for table in ("tcp", "tcp6"))
        return next((uid for uid in owners if uid is not None), None) == os.geteuid()

    def _uid_in(self, table: str) -> int | None:
        ends = _ends(self._client, self._server, as_ipv6=table == "tcp6")
        with suppress(OSError), (SOCKET_TABLES / table).open() as rows:
            for row in rows:
                if f" {ends} " in row:
                    uid, _, inode = row.split()[7:10]
                    # A socket that its process has closed has no inode, and is listed as root's.
                    if inode != "0":
                        return int(uid)
        return None

    def _is_held_by_own_process(self) -> bool:
        """For systems such as macOS, which show a user the sockets of their own processes."""
        ends = _ends(self._client, self._server)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.uids().effective == os.geteuid() and any(
                    each.raddr and _ends(each.laddr, each.raddr) == ends
                    for each in process.net_connections("tcp")
                ):
                    return True
        return False


def _ends(local: Address, remote: Address, *, as_ipv6: bool = True) -> str:
    return f"{_as_listed(local, as_ipv6)} {_as_listed(remote, as_ipv6)}"


def _as_listed(address: Address, as_ipv6: bool) -> str:
    """The kernel prints an address in hex, as 32-bit words in the machine's byte order."""
    host, port = address
    packed = ipaddress.ip_address(f"::ffff:{host}" if as_ipv6 and ":" not in host else host).packed
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
