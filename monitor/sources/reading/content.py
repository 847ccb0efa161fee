"""One open file as a row of bytes, and whether it is the one that a cursor was taken from.

Training logs open with the same banners and inodes are reused, so neither settles identity. A
cursor holds digests of the first bytes and of those just before its offset; both must match.
"""

import os
import re
import zlib

from monitor.model.files import Cursor
from monitor.sources.reading.gunzip import Gunzip

_DIGEST_BYTES = 4096
_NULS = re.compile(rb"\0+")
# A UTF-16 or UTF-32 byte-order mark, or the 64-bit length that opens an event file.
_BINARY_START = re.compile(rb"\xff\xfe|\0{0,2}\xfe\xff|[^\0](?:\0{7}(?!\0{4})|\0{1,7}\Z)")


class Content:
    def __init__(self, descriptor: int, status: os.stat_result, gunzip: Gunzip | None) -> None:
        self._descriptor = descriptor
        self._gunzip = gunzip
        self.inode = status.st_ino
        self.modified = status.st_mtime
        self.head = self.read(0, _DIGEST_BYTES)

    @property
    def is_text(self) -> bool:
        """Whether NUL means a hole here. In UTF-16 and in event files it is data."""
        start = self.head[:64]
        return not (_BINARY_START.match(start) or len(_NULS.findall(start)) > 2)

    def read(self, offset: int, count: int) -> bytes:
        if self._gunzip:
            return self._gunzip.read(self._descriptor, offset, count)
        return os.pread(self._descriptor, count, offset)

    def past_sparse(self, offset: int) -> int:
        """The next offset that the file system has stored; what lies between reads as NUL."""
        if self._gunzip:
            return offset
        try:
            return os.lseek(self._descriptor, offset, os.SEEK_DATA)
        except OSError:
            return offset

    def begins_like(self, cursor: Cursor) -> bool:
        return _digest(self.head[: _size_of(cursor.head_digest)]) == cursor.head_digest

    def is_cut_of(self, cursor: Cursor) -> bool:
        """Whether this is a copy that was taken before the cursor's last bytes were written."""
        return self.begins_like(cursor) and not self.read(cursor.offset - 1, 1)

    def holds(self, cursor: Cursor) -> bool:
        if not self.begins_like(cursor):
            return False
        tail_size = _size_of(cursor.tail_digest)
        if not tail_size:
            return bool(self.read(cursor.offset - 1, 1))
        return _digest(self.read(cursor.offset - tail_size, tail_size)) == cursor.tail_digest

    def cursor_at(self, offset: int, previous: Cursor | None) -> Cursor:
        head = self.head[:offset]
        tail_size = min(offset, _DIGEST_BYTES)
        tail = self.read(offset - tail_size, tail_size)
        if self.is_text:
            # A hole that fills after we have passed it must not look like a rewrite.
            head, tail = head.partition(b"\0")[0], tail.rpartition(b"\0")[2]
        return Cursor(offset, self.inode, _digest(head), _digest(tail), self.modified, previous)


def _digest(data: bytes) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"


def _size_of(digest: str) -> int:
    return int(digest.partition(":")[0] or 0)
