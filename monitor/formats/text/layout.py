"""A layout: one generated regex that reads all the lines laid out like a sample line."""

import re
from operator import itemgetter

from monitor.formats.text.clock import TIME, Clock
from monitor.formats.text.line import CONTROL, NO_ORIGIN, Line, clean, split_line
from monitor.formats.text.masking import PADDED_AFTER, PATTERNS, Token
from monitor.formats.text.rows import Record, Rows
from monitor.formats.text.template import Template
from monitor.model.events import Origin

# This spelling is quicker than one with `\d` and an optional group.
PLAIN_NUMBER = r"-?+[0-9]++\.?+[0-9]*+(?:[eE][-+]?+[0-9]++|)"
_PLAIN = {"number": PLAIN_NUMBER, "clock": r"[0-9]++:[0-9][0-9](?::[0-9][0-9]|)"}
"""Quicker regexes for the usual spellings of a kind of slot."""
_DIGITS = re.compile(r"\d+")
_PADDING = re.compile(r"  +|^ | $| (?=\d)")
_VARYING = "0123456789abcdef .+-#=>█▉▊▋▌▍▎▏".encode()
_MAX_ORIGINS = 4096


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

    def rows(self, records: list[Record], offsets: list[int], clock: Clock, at: int = 0) -> Rows:
        """`at` is where in each record the layout's groups begin."""
        assert self.template is not None
        sample, first = self._sample, at + self._first
        rows = Rows(self.template, records, offsets, first=first, line_at=at)
        rows.indented, rows.nested = sample.indented, sample.nested
        if sample.stamp:
            stamps = list(map(itemgetter(at + 1 + self._has_origin), records))
            rows.times = clock.read_all(stamps, self._suffix)
        if self._has_origin:
            known, prefix = self._origins, slice(at + 1, first, 2)
            rows.origins = [
                known.get(each[prefix]) or self._origin(each[prefix], each[at]) for each in records
            ]
        return rows

    def _origin(self, prefix: Record, line: bytes) -> Origin:
        if len(self._origins) > _MAX_ORIGINS:
            self._origins.clear()
        origin = self._origins[prefix] = split_line(clean(line)).origin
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
        # A comma and a digit after it could go on as thousands, which the plain regex would miss.
        may_go_on = re.match(",(?! )", text[start + end : start + end + 2])
        plain = None if may_go_on else _PLAIN.get(kind)
        slot = plain if plain and re.fullmatch(plain, value) else PATTERNS[kind]
        parts += [_words_before_a_slot(words), f"({slot})"]
    parts.append(_blanks(cuts.rest().rstrip(" ")) + " *+")
    layout = Layout("".join(parts), line, template, suffix)
    found = layout.match(record + b"\n")
    values = tuple(line.body[begin:end].encode() for _, begin, end in tokens)
    is_same = found is not None and found.groups()[len(found.groups()) - len(values) :] == values
    return layout if is_same and (not time or ":" not in time["seconds"]) else None


class _Cuts:
    """Cuts a raw line at places that are counted without its colour codes."""

    def __init__(self, raw: str) -> None:
        self._raw, self._position, self._hidden = raw, 0, 0
        self._codes = [found.span() for found in CONTROL.finditer(raw)][::-1]

    def until(self, place: int, *, before_a_slot: bool = False) -> str:
        while self._codes and self._codes[-1][0] < place + self._hidden + before_a_slot:
            start, end = self._codes.pop()
            self._hidden += end - start
        start, self._position = self._position, place + self._hidden
        return self._raw[start : self._position]

    def rest(self) -> str:
        return self._raw[self._position :]


def _prefix(text: str) -> str:
    return _DIGITS.sub("[0-9]++", _blanks(text))


def _words_before_a_slot(text: str) -> str:
    is_padded = text.rstrip(" ").endswith(tuple(PADDED_AFTER))
    return _blanks(text.rstrip(" ")) + " *+" if is_padded else _blanks(text)


def _blanks(text: str) -> str:
    """A regex for the text, in which the blanks that may line something up are of any width."""
    return " ++".join(map(re.escape, _PADDING.split(text)))
