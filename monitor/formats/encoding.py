"""Turns text as Windows saves it (a byte-order mark, UTF-16, UTF-32) into plain UTF-8."""

import codecs
import re

from msgspec import Struct

_UTF8 = "utf-8"
_TELLING_BYTES = 4
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, _UTF8),
)
# With no mark, wide text gives itself away by the zeros round its first, ASCII, characters.
_UNMARKED = (
    (re.compile(rb"[\t-~]\0\0\0"), "utf-32-le"),
    (re.compile(rb"\0\0\0[\t-~]"), "utf-32-be"),
    (re.compile(rb"[\t-~]\0[\t-~]\0"), "utf-16-le"),
    (re.compile(rb"\0[\t-~]\0[\t-~]"), "utf-16-be"),
)


class Recoder(Struct, omit_defaults=True):
    """Gives the same bytes however its input is cut. It is its own saved state.

    Whatever is not wide text passes through untouched, so stray Latin-1 bytes remain.
    """

    encoding: str | None = None
    held: bytes = b""

    def feed(self, data: bytes) -> bytes:
        if self.encoding == _UTF8:
            return data
        data, self.held = self.held + data, b""
        if self.encoding is None:
            if len(data) < _TELLING_BYTES:
                self.held = data
                return b""
            self.encoding, data = _detect(data)
            if self.encoding == _UTF8:
                return data
        decoder = codecs.getincrementaldecoder(self.encoding)("replace")
        text = decoder.decode(data)
        self.held = decoder.getstate()[0]
        # Each `>>` in PowerShell may bring a mark of its own.
        return text.replace("\ufeff", "").encode()

    def flush(self) -> bytes:
        """A file too short to tell. Half a character stays held, as its rest may yet come."""
        if self.encoding is not None or not self.held.isascii() or b"\0" in self.held:
            return b""
        data, self.held = self.held, b""
        if data:
            self.encoding = _UTF8
        return data


def _detect(data: bytes) -> tuple[str, bytes]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding, data[len(mark) :]
    return next((name for start, name in _UNMARKED if start.match(data)), _UTF8), data


def to_utf8(data: bytes) -> bytes:
    recoder = Recoder()
    return recoder.feed(data) + recoder.flush()


def decode(data: bytes) -> str:
    """Text from UTF-8, or else from what Western Windows programs write."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data":
            return data.decode(errors="replace")
        return data.decode("cp1252", errors="replace")
