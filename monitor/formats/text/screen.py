"""The last lines of a log, as a terminal would show them."""

from functools import lru_cache

from msgspec import Struct

from monitor.formats.text.line import CURSOR_UP, clean
from monitor.model.secrets import mask

_LINES = 30
_SAVED_LINES = 5  # the state is stored with every chunk
_LINE_CHARS = 400
_LINE_BYTES = 1200


def _drawn_last(raw: bytes) -> bytes:
    """What a carriage return has not yet overwritten, and the start of what will."""
    earlier, separator, newest = raw.rpartition(b"\r")
    if newest.strip() or not separator:
        return newest[:_LINE_BYTES]
    return earlier.rstrip().rpartition(b"\r")[2][:_LINE_BYTES] + b"\r" + newest[:_LINE_BYTES]


@lru_cache(maxsize=256 * _LINES)
def _shown(raw: bytes) -> str:
    return clean(raw).replace(CURSOR_UP, "").rstrip()[:_LINE_CHARS]


@lru_cache(maxsize=256 * _SAVED_LINES)
def _masked(raw: bytes) -> bytes:
    """Saved bytes are base64, in which the store could not find a secret."""
    return mask(_shown(raw)).encode(errors="replace")


class Screen(Struct, omit_defaults=True):
    rows: list[bytes] = []
    current: bytes = b""

    def write(self, data: bytes) -> None:
        start = len(data)
        for _ in range(2 * _LINES):
            start = data.rfind(b"\n", 0, start)
            if start < 0:
                break
        *ended, current = (data[start + 1 :] if start >= 0 else self.current + data).split(b"\n")
        self.current = _drawn_last(current)
        self.rows += [_drawn_last(row) for row in ended if row.strip()]
        del self.rows[:-_LINES]

    def lines(self) -> list[str]:
        return [line for row in (*self.rows, self.current) if (line := _shown(row))][-_LINES:]

    def to_save(self) -> "Screen":
        return Screen([_masked(row) for row in self.rows[-_SAVED_LINES:]], self.current)
