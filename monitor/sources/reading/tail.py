"""Read a log from a cursor, through rotations and rewrites. No descriptor outlives a call.

A log is *rotated* when its bytes were moved or copied aside: the rest is read from there, then
the newer generations. It is *rewritten* when they are nowhere: it is read from its start. Bytes
that were overwritten or deleted before we came to them are lost.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from monitor.model.files import Chunk, Cursor
from monitor.sources.errors import Unreadable, Vanished
from monitor.sources.paths import opened
from monitor.sources.reading import rotation
from monitor.sources.reading.content import Content
from monitor.sources.reading.gunzip import MAGIC, Gunzip
from monitor.sources.reading.holes import Holes
from monitor.sources.settings import FollowSettings

logger = logging.getLogger(__name__)

HEAD_BYTES = 64 << 10
_OPEN_GUNZIPS = 8
_TRIES = 5


class Tail:
    def __init__(self, settings: FollowSettings, retry: Callable[[str, float], None]) -> None:
        self.holes = Holes(settings.hole_seconds, retry)
        self._holes_at_rest = Holes(0, retry)
        self._max_gz_ratio = settings.max_gz_ratio
        self._gunzips: dict[tuple[str, int], Gunzip] = {}
        self._gunzips_lock = threading.Lock()
        self._cursors: dict[str, Cursor] = {}
        self._read_as: dict[int | None, str] = {}
        """For each inode, the log that it was last read as."""

    def head(self, path: str) -> bytes:
        # The cursors of a folder may have been remembered only after its files were sighted.
        with suppress(FileNotFoundError):
            if log := self.moved_from(path, os.stat(path).st_ino):
                raise Vanished(f"{path}: an earlier part of {log}")
        head, cursor = b"", Cursor()
        while len(head) < HEAD_BYTES:
            chunk = self._read(path, cursor, HEAD_BYTES - len(head), self._holes_at_rest)
            head, cursor = head + chunk.data, chunk.cursor
            if not chunk.more:
                break
        return head

    def end(self, path: str) -> bytes:
        """The last bytes as they are stored, so those of a `.gz` file are not text."""
        with opened(path) as (descriptor, status):
            return os.pread(descriptor, HEAD_BYTES, max(0, status.st_size - HEAD_BYTES))

    def read(self, path: str, cursor: Cursor, limit: int) -> Chunk:
        chunk = self._read(path, cursor, limit, self.holes)
        self.remember(path, chunk.cursor)
        return chunk

    def read_whole(self, path: str, limit: int) -> bytes:
        with self._open(path) as content:
            if not content.read(limit, 1):
                return content.read(0, limit)
        raise Unreadable(f"{path}: larger than the limit of {limit:,} bytes")

    def held(self, path: str, cursors: Iterable[Cursor]) -> list[Cursor]:
        with self._open(path) as content:
            return list(filter(content.holds, cursors))

    def remember(self, path: str, cursor: Cursor) -> None:
        if not cursor.offset:
            return
        for old in _with_previous(self._cursors.get(path)):
            if self._read_as.get(old.inode) == path:
                self._read_as.pop(old.inode, None)
        self._cursors[path] = cursor
        for new in _with_previous(cursor):
            self._read_as[new.inode] = path

    def has_read(self, path: str) -> bool:
        return path in self._cursors

    def moved_from(self, path: str, inode: int) -> str | None:
        """The log that we have read which this file was, until it was renamed or compressed."""
        if self.has_read(path):
            return None
        if (log := rotation.log_beside(path)) and self.has_read(log):
            return log
        log = self._read_as.get(inode)
        if log is None or os.path.dirname(log) != os.path.dirname(path):
            return None
        cursors = _with_previous(self._cursors[log])
        return log if any(c.inode == inode and self._holds(path, c) for c in cursors) else None

    def is_anywhere(self, path: str) -> bool:
        """Whether a log can still be read, under its own name or another."""
        cursor = self._cursors.get(path)
        with suppress(OSError):
            for _ in range(_TRIES):
                chain = self._chain(path)
                if os.path.isfile(path) or (self._find(path, cursor, chain) if cursor else chain):
                    return True
                if self._chain(path) == chain:
                    break
        return False

    def _read(self, path: str, cursor: Cursor, limit: int, holes: Holes) -> Chunk:
        if cursor.offset:
            with suppress(FileNotFoundError), self._open(path) as content:
                if content.inode == cursor.inode and content.holds(cursor):
                    return _chunk(path, content, cursor, limit, holes)
        # A rotation under way renames files between our listing them and opening them.
        for _ in range(_TRIES):
            before = self._chain(path)
            with suppress(FileNotFoundError):
                chunk = self._read_chain(path, before, cursor, limit, holes)
                if self._chain(path) == before:
                    return chunk
        return self._read_chain(path, self._chain(path), cursor, limit, holes)

    def _chain(self, path: str) -> dict[str, int]:
        """The log's files with their inodes, oldest first."""
        chain = {old: inode for old, inode in rotation.generations(path) if not self.has_read(old)}
        with suppress(FileNotFoundError):
            chain[path] = os.stat(path).st_ino
        return chain

    def _read_chain(
        self, path: str, chain: dict[str, int], cursor: Cursor, limit: int, holes: Holes
    ) -> Chunk:
        files = list(chain) or [path]
        found = self._find(path, cursor, chain) if cursor.offset else None
        if found is None:
            unread = [old for old in files if old != path and self._is_unread(old, cursor)]
            files = [*unread, path] if path in chain or not unread else unread
            return self._begin(path, files, cursor, limit, holes, rotated=False)
        newer = files[files.index(found) + 1 :] if found in chain else [path] * (path in chain)
        with _passing_over(found, path), self._open(found) as content:
            rest = _chunk(path, content, cursor, limit, holes)
            if rest.cursor.offset > cursor.offset or not newer:
                return replace(rest, more=rest.more or bool(newer))
        return self._begin(path, newer, cursor, limit, holes, rotated=True)

    def _begin(
        self, path: str, files: list[str], left: Cursor, limit: int, holes: Holes, *, rotated: bool
    ) -> Chunk:
        """The start of the first of these files that has any bytes."""
        modified = left.modified
        start = Cursor(previous=replace(left, previous=None) if rotated else left.previous)
        for file in files:
            with _passing_over(file, path), self._open(file) as content:
                if rotated and content.holds(left):
                    # The file just drained was a mere copy of this one's beginning.
                    return replace(_chunk(path, content, left, limit, holes), more=True)
                chunk = _chunk(path, content, start, limit, holes)
                if chunk.cursor.offset:
                    holes.forget(path)
                    more = chunk.more or file != files[-1]
                    return replace(chunk, more=more, rewound=left.offset > 0, rotated=rotated)
                modified = content.modified
        # Until the new file has a byte, the writer may still be writing to the old one.
        return Chunk(b"", left, modified, more=False)

    def _find(self, path: str, cursor: Cursor, chain: dict[str, int]) -> str | None:
        """The file that holds the cursor's bytes: renamed, replaced by rsync, or copied aside."""
        renamed = [file for file, inode in chain.items() if inode == cursor.inode]
        renamed = renamed or rotation.with_inode(os.path.dirname(path), cursor.inode)
        for file in [*renamed, *reversed(chain)]:
            if (file == path or not self.has_read(file)) and self._holds(file, cursor):
                return file
        return None

    def _is_unread(self, generation: str, cursor: Cursor) -> bool:
        """Whether it was written after the cursor's own file, which is gone."""
        if not cursor.offset:
            return True
        try:
            with self._open(generation) as content:
                return content.modified > cursor.modified > 0 and not content.is_cut_of(cursor)
        except (Unreadable, PermissionError):
            return False

    def _holds(self, path: str, cursor: Cursor) -> bool:
        try:
            with self._open(path) as content:
                return content.holds(cursor)
        except (Unreadable, FileNotFoundError, PermissionError):
            return False

    @contextmanager
    def _open(self, path: str) -> Iterator[Content]:
        with opened(path) as (descriptor, status):
            if os.pread(descriptor, len(MAGIC), 0) != MAGIC:
                yield Content(descriptor, status, None)
                return
            key = (path, status.st_ino)
            # Taken out while in use, since a hung read and a newer one must not share it.
            with self._gunzips_lock:
                gunzip = self._gunzips.pop(key, None) or Gunzip(path, self._max_gz_ratio)
            gunzip.resume(descriptor)
            yield Content(descriptor, status, gunzip)
            with self._gunzips_lock:
                self._gunzips[key] = gunzip
                if len(self._gunzips) > _OPEN_GUNZIPS:
                    del self._gunzips[next(iter(self._gunzips))]


def _chunk(log: str, content: Content, cursor: Cursor, limit: int, holes: Holes) -> Chunk:
    data, offset, more = holes.read(log, content, cursor.offset, limit)
    if offset != cursor.offset or (offset and content.inode != cursor.inode):
        cursor = content.cursor_at(offset, cursor.previous)
    return Chunk(data, cursor, content.modified, more)


@contextmanager
def _passing_over(file: str, log: str) -> Iterator[None]:
    """A spoilt earlier generation must not keep us from the lines being written now."""
    try:
        yield
    except (Unreadable, PermissionError) as error:
        if file == log:
            raise
        logger.warning("Passing over an earlier part of %s: %s", log, error)


def _with_previous(cursor: Cursor | None) -> list[Cursor]:
    return [each for each in (cursor, cursor and cursor.previous) if each]
