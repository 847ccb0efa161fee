"""Reads a page of a console log for a person: around a line or a step, or the lines that match.

Only whole lines are masked, searched and shown. A page that could begin in mid-line, or a search
of the raw bytes, would give a secret away.
"""

import codecs
import re
import threading
import time
from typing import NamedTuple

from monitor.formats.text.line import CURSOR_UP, clean
from monitor.model.errors import TrainmonError
from monitor.model.files import Cursor
from monitor.model.log_pages import LogPage, LogRequest
from monitor.model.secrets import mask
from monitor.sources.paths import opened
from monitor.sources.reading.content import Content
from monitor.sources.reading.gunzip import MAGIC, Gunzip

SEARCH_SECONDS = 3.0
LINE_CHARS = 2000
_LINE_BYTES = 8 * LINE_CHARS
_BLOCK_BYTES = 64 << 10
_WIDE_CODECS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LINE = re.compile(rb"[^\r\n]+")
_PLAIN_BAR = re.compile(r"\d%\|[^=]*\]$")
_STEP_WORD = re.compile(rb"(?i)(?:steps?|iter\w*|updates?|batch)\W+$")

# A read from a dead mount never returns, and such reads must not use up the API's threads.
_readers = threading.BoundedSemaphore(4)


class Line(NamedTuple):
    offset: int
    text: str


def read_page(path: str, cursor: Cursor, request: LogRequest, *, max_gz_ratio: int) -> LogPage:
    if not _readers.acquire(timeout=SEARCH_SECONDS):
        raise TrainmonError("the file system is slow to answer")
    try:
        with opened(path) as (descriptor, status):
            is_gzip = Content(descriptor, status, None).head.startswith(MAGIC)
            content = Content(descriptor, status, Gunzip(path, max_gz_ratio) if is_gzip else None)
            if not (cursor.offset and content.holds(cursor)):
                raise TrainmonError("it has been replaced since it was read")
            return _page(_Log(content, cursor.offset), request)
    except OSError as error:
        raise TrainmonError(error.strerror or str(error)) from None
    finally:
        _readers.release()


def _page(log: "_Log", request: LogRequest) -> LogPage:
    around, limit, marked = request.around, request.limit, None
    # A step's offset counts bytes of UTF-8, so in a UTF-16 log it points elsewhere.
    if request.step is not None and (around is None or log.is_wide):
        around = log.find_step(request.step, last=request.last_mention)
    if around is not None:
        earlier, before = log.walk(around + 1, (limit + 1) // 2, backward=True)
        later, after = log.walk(around + 1, limit - len(earlier))
        lines, marked = earlier + later, earlier[-1].offset if earlier else None
    elif request.step is None and request.before is None:
        lines, after = log.walk(request.after or 0, limit, search=request.search)
        before = request.after or None
    else:
        end = log.size if request.before is None else min(request.before, log.size)
        lines, before = log.walk(end, limit, search=request.search, backward=True)
        after = end if end < log.size else None
    return LogPage(
        lines=[line.text for line in lines],
        offsets=[line.offset for line in lines],
        marked=marked,
        before=before,
        after=after,
    )


class _Log:
    def __init__(self, content: Content, size: int) -> None:
        self._content, self.size = content, size
        self._codec = _WIDE_CODECS.get(content.head[:2])
        self.is_wide = self._codec is not None
        self._width = 2 if self.is_wide else 1
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def walk(
        self, start: int, limit: int, *, search: str | None = None, backward: bool = False
    ) -> tuple[list[Line], int | None]:
        """The lines that begin on one side of `start`, in order, and where to go on from."""
        wanted, step = (search or "").casefold(), -1 if backward else 1
        lines: list[Line] = []
        start = min(start, self.size)
        while start > 0 if backward else start < self.size:
            edge = min(max(start + step * _BLOCK_BYTES, 0), self.size)
            for offset, raw in self._lines(min(start, edge), max(start, edge), wanted)[::step]:
                text = self._text(raw)
                if not text or wanted not in text.casefold():
                    continue
                line = Line(offset, mask(text)[:LINE_CHARS])
                if wanted not in line.text.casefold():
                    continue
                if lines and not search and _are_redraws(lines[-1], line):
                    lines[-1] = max(lines[-1], line)
                elif len(lines) < limit:
                    lines.append(line)
                else:
                    return lines[::step], offset + 1 if backward else offset
            start = edge
            if 0 < start < self.size and time.monotonic() > self._deadline:
                return lines[::step], start
        return lines[::step], None

    def find_step(self, step: int, *, last: bool) -> int | None:
        """The offset of a mention such as `step 40` or `40/500`."""
        spelled = f"(?:0*{step}|{step:,})"
        number = re.compile(rf"(?<![\w.,/-]){spelled}(?![.,]?\w)(?P<bar>/ *\d)?".encode())
        digits, found = str(step)[-3:].encode(), None
        for start in range(0, self.size, _BLOCK_BYTES):
            base, _, text = self._read(start, start + _BLOCK_BYTES)
            for match in number.finditer(text) if digits in text else ():
                at, offset = match.start(), base + match.start() * self._width
                # A number at either edge of what was read may be part of a longer one.
                is_whole = start <= offset < start + _BLOCK_BYTES + LINE_CHARS
                if is_whole and (match["bar"] or _STEP_WORD.search(text, max(0, at - 24), at)):
                    found = offset
                    if not last:
                        return found
            if time.monotonic() > self._deadline:
                break
        self._deadline = time.monotonic() + SEARCH_SECONDS
        return found

    def _lines(self, start: int, stop: int, wanted: str) -> list[tuple[int, bytes]]:
        """Each line that begins in this range, with its offset; none if `wanted` is in none."""
        base, data, narrow = self._read(start, stop)
        if wanted and wanted not in self._text(data).casefold():
            return []
        spans = ((self._width * m.start(), self._width * m.end()) for m in _LINE.finditer(narrow))
        return [
            (base + first, data[first : min(end, first + _LINE_BYTES)])
            for first, end in spans
            if start <= base + first < stop
        ]

    def _read(self, start: int, stop: int) -> tuple[int, bytes, bytes]:
        """The range, with the character before it and a line's length after it.

        Gives their offset, their bytes, and one byte for each unit of the encoding.
        """
        base = max(0, (start // self._width - 1) * self._width)
        data = self._content.read(base, min(stop + _LINE_BYTES, self.size) - base)
        if self._codec is None:
            return base, data, data
        low, high = (data[::2], data[1::2])[:: 1 if self._codec == "utf-16-le" else -1]
        return base, data, bytes(0xFF if h else byte for byte, h in zip(low, high, strict=False))

    def _text(self, raw: bytes) -> str:
        utf8 = raw.decode(self._codec, "replace").encode() if self._codec else raw
        return clean(utf8).replace(CURSOR_UP, "").rstrip()


def _are_redraws(one: Line, other: Line) -> bool:
    """A bar may be drawn hundreds of times between two lines that say something."""
    return bool(_PLAIN_BAR.search(one.text) and _PLAIN_BAR.search(other.text))
