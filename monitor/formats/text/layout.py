"""The fast path: one generated regex that reads all the lines laid out like a sample line."""

import re
from functools import lru_cache

from monitor.formats.text.clock import TIME, Clock
from monitor.formats.text.cues import WIPE
from monitor.formats.text.line import CONTROL, NO_ORIGIN, Line, clean, split_line
from monitor.formats.text.masking import PADDED_AFTER, PATTERNS, Token
from monitor.formats.text.rows import Record, Rows
from monitor.formats.text.template import Template
from monitor.model.events import Origin

_PLAIN_NUMBER = r"-?\d++\.?+\d*+(?:[eE][-+]?\d++)?+"
_PREFIX_PART = re.compile(r"\d+| +|[^\d ]+")
_BODY_PART = re.compile(r" +|[^ ]+")
_COLOUR = re.compile(rf"(?:{CONTROL.pattern})")
_VARYING = "0123456789abcdef .+-#=>█▉▊▋▌▍▎▏".encode()
_MAX_ORIGINS = 4096
_MAX_REDRAWS = 200


def shape_of(record: bytes) -> bytes:
    """Lines of one layout nearly always have the same shape, which is quick to look up."""
    return record.translate(None, _VARYING)


class Layout:
    """A record has the line, then the groups of its prefix, and then the slots."""

    def __init__(self, pattern: str, sample: Line, template: Template | None, suffix: str) -> None:
        self.pattern, self.template = pattern.encode(), template
        self.match = re.compile(b"(%b)[\r\n]++" % self.pattern).match
        self._sample, self._suffix = sample, suffix
        self._origins: dict[Record, Origin] = {}
        self._has_origin = sample.origin != NO_ORIGIN
        self._first = 1 + bool(sample.stamp) + self._has_origin * (1 + bool(sample.stamp))

    def rows(self, records: list[Record], offsets: list[int], clock: Clock) -> Rows:
        assert self.template is not None
        times = origins = None
        if self._sample.stamp:
            stamp = 1 + self._has_origin
            times = clock.read_all([record[stamp] for record in records], self._suffix)
        if self._has_origin:
            known, first = self._origins, self._first
            origins = [known.get(record[1:first:2]) or self._origin(record) for record in records]
        sample = self._sample
        return Rows(
            self.template,
            records,
            offsets,
            times,
            origins,
            self._first,
            sample.indented,
            sample.nested,
        )

    def _origin(self, record: Record) -> Origin:
        if len(self._origins) > _MAX_ORIGINS:
            self._origins.clear()
        origin = self._origins[record[1 : self._first : 2]] = split_line(clean(record[0])).origin
        return origin


def layout_of(
    record: bytes, line: Line, template: Template | None, tokens: list[Token]
) -> Layout | None:
    """None if no regex can be made that reads the record as it was just read."""
    raw, text = record.decode(errors="replace"), line.text
    start = text.rfind(line.body)
    stamp = text.find(line.stamp, 0, start) if line.stamp else -1
    if line.stamp and stamp < 0:
        return None
    cuts = _Cuts(raw)
    grouped = "({})" if line.origin != NO_ORIGIN else "{}"
    parts, suffix = [], ""
    if time := TIME.search(line.stamp):
        suffix = line.stamp[time.end("seconds") :]
        parts = [grouped.format(_prefix(cuts.until(stamp)))]
        parts.append(f"({_prefix(cuts.until(stamp + time.end('seconds')))})")
        parts.append(re.escape(cuts.until(stamp + len(line.stamp))))
    parts.append(grouped.format(_prefix(cuts.until(start))))
    for kind, begin, end in tokens:
        words = cuts.until(start + begin, before_a_slot=True)
        value = cuts.until(start + end)
        is_plain = (
            kind == "number"
            and re.fullmatch(_PLAIN_NUMBER, value)
            and text[start + end : start + end + 1] != ","
        )
        is_plain = is_plain or (
            kind == "number"
            and re.fullmatch(_PLAIN_NUMBER, value)
            and text[start + end + 1 : start + end + 2] == " "
        )
        parts += [
            _words(words, before_a_slot=True),
            f"({_PLAIN_NUMBER if is_plain else PATTERNS[kind]})",
        ]
    parts.append(_words(cuts.rest().rstrip(" "), before_a_slot=False) + " *+")
    layout = Layout("".join(parts), line, template, suffix)
    found = layout.match(record + b"\n")
    values = tuple(line.body[begin:end].encode() for _, begin, end in tokens)
    is_same = found is not None and found.groups()[len(found.groups()) - len(values) :] == values
    return layout if is_same and (not time or ":" not in time["seconds"]) else None


class _Cuts:
    """Cuts a raw line at places that are counted without its colour codes."""

    def __init__(self, raw: str) -> None:
        self._raw, self._position, self._hidden = raw, 0, 0
        self._codes = [found.span() for found in _COLOUR.finditer(raw)][::-1]

    def until(self, place: int, *, before_a_slot: bool = False) -> str:
        while self._codes and self._codes[-1][0] < place + self._hidden + before_a_slot:
            start, end = self._codes.pop()
            self._hidden += end - start
        start, self._position = self._position, place + self._hidden
        return self._raw[start : self._position]

    def rest(self) -> str:
        return self._raw[self._position :]


def _prefix(text: str) -> str:
    parts = _PREFIX_PART.findall(text)
    return "".join(
        r"\d++" if part.isdigit() else " ++" if part[0] == " " else re.escape(part)
        for part in parts
    )


def _words(text: str, *, before_a_slot: bool) -> str:
    is_padded = before_a_slot and text.rstrip(" ")[-1:] in tuple(PADDED_AFTER)
    parts = _BODY_PART.findall(text.rstrip(" ") if is_padded else text)
    return (
        "".join(" ++" if part[0] == " " else re.escape(part) for part in parts) + " *+" * is_padded
    )


@lru_cache(maxsize=64)
def between_redraws(layout: Layout, total: int) -> re.Pattern[bytes]:
    """For a line that tqdm makes room for: the bar is redrawn, wiped, and drawn again below it.

    The groups are the bar's count and elapsed time, and then the layout's own.
    """
    drawing = rb"[ \d]{3}%%\|[^|]{0,999}+\| %b/%d \[%b<[^\]?]{4,60}+(?<=s/it|it/s)\] *+\r"
    earlier = rb"...%%[^/]{1,999}+/%d \[[^\]?]{9,60}+(?<=s/it|it/s)\] *+\r(?!%b)" % (total, WIPE)
    last, again = (
        drawing % (rb"(\d{1,15}+)", total, rb"([\d:]++)"),
        drawing % (rb"\1", total, rb"[\d:]++"),
    )
    parts = (earlier, _MAX_REDRAWS, last, WIPE, layout.pattern, again)
    return re.compile(rb"(?:%b){0,%d}+%b%b *+\r(%b)\r?\n\r%b" % parts)
