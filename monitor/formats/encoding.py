"""The one place where a watched file's bytes become text.

Text is UTF-8 unless a byte-order mark says UTF-16, as in the files that PowerShell writes.
"""

import codecs

import webencodings
from msgspec import Struct

_MARK_BYTES = 2

# What takes the place of stray bytes or of a mark is just as long, so that the offsets of
# lines stay true. Parsers pass over NULs.
_NO_MARK = "\0\0\0"


def _question_marks(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "?" * (error.end - error.start), error.end


codecs.register_error("question-marks", _question_marks)


def decode(data: bytes, errors: str = "replace") -> str:
    text: str = webencodings.decode(data, "utf-8", errors)[0]
    return text


class Recoder(Struct, omit_defaults=True):
    """Turns a growing file into valid UTF-8, however it is cut. It is its own saved state."""

    encoding: str | None = None
    held: bytes = b""
    """The first bytes of a character whose rest has not been written yet."""

    def feed(self, data: bytes) -> bytes:
        self.held += data
        if self.encoding is None:
            if len(self.held) < _MARK_BYTES:
                return b""
            self.encoding = webencodings.decode(self.held[:_MARK_BYTES], "utf-8")[1].name
        decoder = codecs.getincrementaldecoder(self.encoding)("question-marks")
        text = decoder.decode(self.held)
        self.held = decoder.getstate()[0]
        return text.replace("\ufeff", _NO_MARK).encode()
