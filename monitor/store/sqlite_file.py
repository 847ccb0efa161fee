"""A SQLite file's surroundings: its folder, its file system and the collector's claim on it."""

import errno
import fcntl
import logging
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from monitor.model.errors import TrainmonError

log = logging.getLogger(__name__)

MOUNTS = Path("/proc/self/mounts")

_SMALLEST_DATABASE_BYTES = 512
_NETWORK = re.compile(
    r"nfs\d?|lustre|gpfs|mmfs|beegfs|ceph|cifs|smb\w*|afs|afpfs|panfs|wekafs|glusterfs|ocfs2|gfs2"
    r"|pvfs2|orangefs|dvs|cvfs|9p|virtiofs|vboxsf|webdav|fuse|fuse\.(?!fuse-overlayfs$).+"
)


def check_place(path: Path, label: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return
        if not path.is_file():
            raise TrainmonError(f"{label} is not a file: give --db a name such as trainmon.db")
        # SQLite would take a file of one byte for an empty database, and write over it.
        if 0 < path.stat().st_size < _SMALLEST_DATABASE_BYTES:
            raise TrainmonError(f"{label} is not a SQLite database; it was left as it is")
    except OSError as error:
        raise TrainmonError(f"{label} cannot be opened: {error.strerror}") from None


def is_on_network(path: Path) -> bool:
    holders = [(point, kind) for point, kind in _mounts() if path.is_relative_to(point)]
    # The deepest mount counts, and of two at one point the later.
    _, kind = max(reversed(holders), key=lambda mount: len(mount[0]), default=("", ""))
    return _NETWORK.fullmatch(kind) is not None


def _mounts() -> list[tuple[str, str]]:
    try:
        table = MOUNTS.read_bytes()
    except OSError:
        import psutil

        return [(disk.mountpoint, disk.fstype) for disk in psutil.disk_partitions(all=True)]
    rows = (line.split(b" ") for line in table.splitlines())
    return [(os.fsdecode(_unescape(row[1])), os.fsdecode(row[2])) for row in rows]


def _unescape(point: bytes) -> bytes:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), point)


class CollectorLock:
    """Keeps a second collector off the file. The kernel lets go of it if we are killed.

    It is a file of its own, because closing any handle on the database drops SQLite's locks.
    """

    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}.lock")
        self._handle: int | None = None

    def acquire(self, label: str) -> None:
        try:
            while not self._try(label):
                pass
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise TrainmonError(f"{self._path} cannot be written: {error.strerror}") from None
            log.warning("%s cannot be locked here, so start no second trainmon on it", label)

    def release(self) -> None:
        if self._handle is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._handle)
            self._handle = None

    def _try(self, label: str) -> bool:
        handle = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file as it leaves, perhaps just after we opened it.
            if os.fstat(handle).st_nlink == 0:
                return False
            self._handle = handle
            # Only a courtesy to the next comer, so a full disk is no reason to stop.
            with suppress(OSError):
                os.ftruncate(handle, 0)
                os.write(handle, f"pid {os.getpid()} on {socket.gethostname()}".encode())
            return True
        except BlockingIOError:
            holder = os.read(handle, 200).decode(errors="replace") or "just starting"
            raise TrainmonError(
                f"{label} is in use by another trainmon ({holder}); "
                "stop that one, or give --db another file"
            ) from None
        finally:
            if self._handle is None:
                os.close(handle)
