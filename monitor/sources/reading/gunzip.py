"""Read a gzip file by its uncompressed offsets, without starting again for each chunk."""

import os
import zlib

from monitor.sources.errors import Unreadable

MAGIC = b"\x1f\x8b\x08"
FREE_EXPANSION_BYTES = 256 << 20
"""The expansion limit applies only past this, since a short log may well be all repeats."""

_GZIP_FRAMING = 16 + zlib.MAX_WBITS
_INPUT_BYTES = 32 << 10
_OUTPUT_BYTES = 256 << 10
_KEPT_BYTES = 64 << 10
_SEAM_BYTES = 64


class Gunzip:
    """Keeps the first bytes and the latest, so a cursor can be checked without rewinding."""

    def __init__(self, path: str, max_ratio: int) -> None:
        self._path = path
        self._max_ratio = max_ratio
        self._rewind()

    def _rewind(self) -> None:
        self._member = zlib.decompressobj(_GZIP_FRAMING)
        self._consumed = 0
        self._seam = b""
        self._head = b""
        self._window = b""
        self._end = 0

    def resume(self, descriptor: int) -> None:
        """Start again unless the file still holds what was inflated so far."""
        if os.pread(descriptor, len(self._seam), self._consumed - len(self._seam)) != self._seam:
            self._rewind()

    def read(self, descriptor: int, offset: int, count: int) -> bytes:
        """Short only at the end of what is there; a cut file simply ends."""
        if offset + count <= len(self._head):
            return self._head[offset : offset + count]
        if offset < self._end - len(self._window):
            self._rewind()
        while self._end < offset + count and (data := self._inflate(descriptor)):
            self._head += data[: _KEPT_BYTES - len(self._head)]
            keep = max(0, self._end - offset) + _KEPT_BYTES
            self._window = self._window[-keep:] + data
            self._end += len(data)
        start = offset - (self._end - len(self._window))
        return self._window[start : start + count]

    def _inflate(self, descriptor: int) -> bytes:
        if self._end > max(FREE_EXPANSION_BYTES, self._consumed * self._max_ratio):
            raise Unreadable(
                f"{self._path}: expands more than {self._max_ratio} times;"
                " gunzip it, or raise max_gz_ratio"
            )
        while True:
            packed = os.pread(descriptor, _INPUT_BYTES, self._consumed)
            if self._member.eof:
                if not packed.startswith(MAGIC):
                    return b""
                self._member = zlib.decompressobj(_GZIP_FRAMING)
            try:
                data = self._member.decompress(packed, _OUTPUT_BYTES)
            except zlib.error as error:
                self._rewind()
                raise Unreadable(f"{self._path}: damaged gzip data ({error})") from error
            unused = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            used = packed[: len(packed) - len(unused)]
            self._consumed += len(used)
            self._seam = (self._seam + used)[-_SEAM_BYTES:]
            if data or not packed:
                return data
