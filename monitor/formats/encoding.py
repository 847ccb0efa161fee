"""The one place where a watched file's bytes become text.

Text is UTF-8 unless a byte-order mark says UTF-16, as in the files that PowerShell writes.
"""

import codecs

import webencodings
from msgspec import Struct

_MARK_BYTES = 2
_MARK, _STRAY = "\ufeff", "\udc80"


def _one_for_each_byte(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _STRAY * (error.end - error.start), error.end


codecs.register_error("stray-bytes", _one_for_each_byte)


def decode(data: bytes, errors: str = "replace") -> str:
    text: str = webencodings.decode(data, "utf-8", errors)[0]
    return text


class Recoder(Struct, omit_defaults=True):
    """Turns a growing file into valid UTF-8, however it is cut. It is its own saved state."""

    encoding: str | None = None
    held: bytes = b""
    """The first bytes of a character whose rest has not been written yet."""

    def feed(self, data: bytes) -> bytes:
        data = self.held = self.held + data
        if self.encoding is None:
            if len(data) < _MARK_BYTES:
                return b""
            self.encoding = webencodings.decode(data[:_MARK_BYTES], "utf-8")[1].name
        decoder = codecs.getincrementaldecoder(self.encoding)("stray-bytes")
        text, self.held = decoder.decode(data), decoder.getstate()[0]
        if self.encoding == "utf-8" and _MARK not in text and _STRAY not in text:
            return data[: len(data) - len(self.held)]
        # Marks become NULs and stray bytes `?`, byte for byte, so that lines keep their offsets.
        return text.replace(_MARK, "\0\0\0").encode(errors="replace")
