"""A SQLite file's surroundings: its folder, its file system and the collector's claim on it."""

import errno
import fcntl
import os
import re
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from monitor.model.errors import TrainmonError
from monitor.store.engine.errors import InUse

MOUNTS = Path("/proc/self/mounts")

_SMALLEST_DATABASE_BYTES = 512
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_HOLDER = re.compile(r"pid (\d+) on (.+)")
_STARTING_SECONDS = 10.0
_NETWORK = re.compile(
    r"nfs\d?|lustre|gpfs|mmfs|beegfs|ceph|cifs|smb\w*|afs|afpfs|panfs|wekafs|glusterfs|ocfs2|gfs2"
    r"|pvfs2|orangefs|dvs|cvfs|9p|virtiofs|vboxsf|webdav|fuse|fuse\.(?!fuse-overlayfs$).+"
)


class Holder(NamedTuple):
    pid: int
    host: str


class _Mount(NamedTuple):
    kind: str
    options: set[str]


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
    return _NETWORK.fullmatch(_mount_of(path).kind) is not None


def has_locks(folder: Path) -> bool:
    """SQLite needs them even to read. Lustre has none unless it is mounted with `flock`."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True


def _locks_reach_other_hosts(path: Path) -> bool:
    """BeeGFS, GPFS and Lustre's `localflock` grant a lock that only this host can see."""
    kind, options = _mount_of(path)
    if kind.startswith("nfs"):
        return options.isdisjoint(("nolock", "local_lock=all", "local_lock=flock"))
    return "flock" in options if kind == "lustre" else not _NETWORK.fullmatch(kind)


def _mount_of(path: Path) -> _Mount:
    holders = [(point, mount) for point, mount in _mounts() if path.is_relative_to(point)]
    # The deepest mount counts, and of two at one point the later.
    return max(reversed(holders), key=lambda each: len(each[0]), default=("", _Mount("", set())))[1]


def _mounts() -> list[tuple[str, _Mount]]:
    try:
        lines = (line.split(b" ") for line in MOUNTS.read_bytes().splitlines())
        rows = [[os.fsdecode(_unescape(field)) for field in line[1:4]] for line in lines]
    except OSError:
        import psutil

        rows = [[d.mountpoint, d.fstype, d.opts] for d in psutil.disk_partitions(all=True)]
    return [(point, _Mount(kind, set(options.split(",")))) for point, kind, options in rows]


def _unescape(point: bytes) -> bytes:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), point)


class CollectorLock:
    """Keeps a second collector off the file. The kernel lets go of it if we are killed.

    It is a file of its own, because closing any handle on the database drops SQLite's locks. The
    file names its holder, which is all there is to go by where locks are missing or are local.
    """

    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}.lock")
        self._handle: int | None = None

    def acquire(self, label: str) -> None:
        try:
            while not self._try(label):
                pass
        except OSError as error:
            raise TrainmonError(f"{self._path} cannot be written: {error.strerror}") from None

    def release(self) -> None:
        if self._handle is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._handle)
            self._handle = None

    def holder(self) -> Holder | None:
        """The collector that has the file now, or had it when it was killed."""
        with suppress(OSError):
            if named := _HOLDER.fullmatch(self._path.read_text(errors="replace")):
                return Holder(int(named[1]), named[2])
        return None

    def _try(self, label: str) -> bool:
        try:
            # Of two hosts that start together, only one can create the file.
            handle, is_new = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
        except FileExistsError:
            try:
                handle, is_new = os.open(self._path, os.O_RDWR), False
            except FileNotFoundError:
                return False
        try:
            is_locked = _lock(handle)
            # The last holder removes the file as it leaves, perhaps just after we opened it.
            if os.fstat(handle).st_nlink == 0:
                return False
            if not is_new and self._may_be_held(handle, is_locked=is_locked):
                raise InUse(
                    f"{label} is in use by another trainmon ({_holder(handle)}); stop that one, "
                    f"or give --db another file. If it is gone already, delete {self._path}"
                )
            self._handle = handle
            # A full disk is no reason to stop.
            with suppress(OSError):
                os.ftruncate(handle, 0)
                os.write(handle, f"pid {os.getpid()} on {socket.gethostname()}".encode())
                os.fsync(handle)
            return True
        except BlockingIOError:
            raise InUse(
                f"{label} is in use by another trainmon ({_holder(handle)}); "
                "stop that one, or give --db another file"
            ) from None
        finally:
            if self._handle is None:
                os.close(handle)

    def _may_be_held(self, handle: int, *, is_locked: bool) -> bool:
        if is_locked and _locks_reach_other_hosts(self._path):
            return False
        holder = _HOLDER.fullmatch(_holder(handle))
        if holder is None:
            return time.time() - os.fstat(handle).st_mtime < _STARTING_SECONDS
        if holder[2] != socket.gethostname():
            return True
        import psutil

        return not is_locked and psutil.pid_exists(int(holder[1]))


def _lock(handle: int) -> bool:
    """False if the file system has no locks. Raises `BlockingIOError` if another has this one."""
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True


def _holder(handle: int) -> str:
    return os.pread(handle, 300, 0).decode(errors="replace") or "just starting"
