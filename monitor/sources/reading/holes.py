"""Runs of NUL bytes in a log.

NFS may show a file's new size before its bytes, which read as NUL until they arrive. Others never
fill: those left by a crashed node, or by a writer that keeps its offset after copy-and-truncate.
"""

import time
from collections.abc import Callable

from monitor.sources.reading.content import Content

_BINARY_HOLE = b"\0" * 32
_SCAN_BYTES = 1 << 20
_MAX_SCAN_BYTES = 64 << 20


class Holes:
    def __init__(self, wait_seconds: float, retry: Callable[[str, float], None]) -> None:
        self._wait_seconds = wait_seconds
        self._retry = retry
        self._waits: dict[str, tuple[int, float]] = {}
        """For each log, the offset up to which its holes were seen, and when to give them up."""
        self.may_fill = False
        """False for files at rest."""

    def read(self, log: str, content: Content, offset: int, limit: int) -> tuple[bytes, int, bool]:
        """The bytes to pass on, the offset after them, and whether more can be read at once."""
        data = content.read(offset, limit)
        end = offset + len(data)
        more = len(data) == limit and bool(content.read(end, 1))
        first = data.find(b"\0" if content.is_text else _BINARY_HOLE)
        if first < 0:
            return data, end, more
        leading = offset + first == 0 and content.past_sparse(0) > 0
        if not leading and self._should_wait(log, content, offset + first, end):
            return data[:first], offset + first, False
        if not content.is_text:
            return data, end, more
        text = data.replace(b"\0", b"")
        if not data.endswith(b"\0"):
            return text, end, more
        hole = offset + len(data.rstrip(b"\0"))
        after = _end_of_hole(content, end)
        # With nothing after it, the hole is where the next lines will be written.
        return (text, hole, False) if after is None else (text, after, True)

    def _should_wait(self, log: str, content: Content, hole: int, end: int) -> bool:
        # Twice the wait and a minute more, since the server's clock is not ours.
        if not self.may_fill or time.time() - content.modified > 2 * self._wait_seconds + 60:
            return False
        now = time.monotonic()
        seen_to, deadline = self._waits.get(log, (0, 0.0))
        if hole >= seen_to:
            # Holes far behind the end have had their time while the rest was written.
            if content.read(end + _SCAN_BYTES, 1):
                return False
            seen_to = end + len(content.read(end, _SCAN_BYTES))
            deadline = now + self._wait_seconds
            self._waits[log] = (seen_to, deadline)
        if now >= deadline:
            return False
        # Filling a hole changes no size, and on NFS no time either.
        self._retry(log, min(deadline - now, 0.25))
        return True

    def forget(self, log: str) -> None:
        self._waits.pop(log, None)


def _end_of_hole(content: Content, offset: int) -> int | None:
    """None if it runs to the end of the file. A very long one is crossed in stages."""
    offset = content.past_sparse(offset)
    for _ in range(_MAX_SCAN_BYTES // _SCAN_BYTES):
        data = content.read(offset, _SCAN_BYTES)
        if not data:
            return None
        rest = data.lstrip(b"\0")
        offset += len(data) - len(rest)
        if rest:
            break
    return offset
