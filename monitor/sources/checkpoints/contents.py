"""The files of one checkpoint at one moment."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from monitor.sources.checkpoints.containers import WEIGHT_SUFFIXES
from monitor.sources.paths import opened

_MAX_ENTRIES = 20_000
_MAX_DEPTH = 4
_TEMPORARY = (".nfs", ".tmp", ".fuse_hidden")


class Piece(NamedTuple):
    size: int
    modified: float
    inode: int


class Contents:
    def __init__(self, path: str) -> None:
        self.path = path
        self.folder, self.name = os.path.split(path)
        status = os.stat(path)
        self.is_folder = stat.S_ISDIR(status.st_mode)
        self.pieces = dict(_walk(path, "", _MAX_DEPTH)) if self.is_folder else {}
        """By path within the checkpoint; a single file is its own one piece."""
        if not self.is_folder:
            self.pieces[self.name] = _piece(status)
        self.modified = max((p.modified for p in self.pieces.values()), default=status.st_mtime)
        self.touched = max(self.modified, status.st_mtime)
        """Unlike `modified`, this moves when old files are copied in or taken away."""

    def path_of(self, piece: str) -> str:
        return os.path.join(self.path, piece) if self.is_folder else self.path

    def finished(self) -> list[str]:
        """The pieces, without temporary files. Those show activity and nothing else."""
        return [name for name in self.pieces if not os.path.basename(name).startswith(_TEMPORARY)]

    def weights(self) -> list[str]:
        return [name for name in self.finished() if name.endswith(WEIGHT_SUFFIXES)]

    def read(self, piece: str, limit: int) -> bytes:
        """Empty if it is missing or forbidden."""
        return read_start(self.path_of(piece), limit)[0]


def read_start(path: str, limit: int) -> tuple[bytes, float]:
    """The first bytes of a small file, and when it was written."""
    with suppress(FileNotFoundError, PermissionError), opened(path) as (descriptor, status):
        return os.pread(descriptor, min(limit, status.st_size), 0), status.st_mtime
    return b"", 0.0


def has_weights(names: Collection[str]) -> bool:
    return any(name.endswith(WEIGHT_SUFFIXES) for name in names)


def _walk(folder: str, prefix: str, depth: int) -> Iterator[tuple[str, Piece]]:
    with os.scandir(folder) as listing:
        entries = list(islice(listing, _MAX_ENTRIES))
    for entry in entries:
        with suppress(FileNotFoundError):
            if entry.is_file():
                yield prefix + entry.name, _piece(entry.stat())
            elif depth and entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", depth - 1)


def _piece(status: os.stat_result) -> Piece:
    return Piece(status.st_size, status.st_mtime, status.st_ino)
