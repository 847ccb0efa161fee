"""Consecutive lines of one template, from which columns are taken."""

import math
import re
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TypeVar, overload

from msgspec import DecodeError, Struct, json, structs

from monitor.formats.numbers import parse_count, value_of
from monitor.formats.text.line import CURSOR_UP, EVIDENCE_CHARS, NO_ORIGIN, Line, clean
from monitor.formats.text.masking import Token, masked
from monitor.formats.text.template import Template, template_of
from monitor.model.events import Origin
from monitor.model.values import MAX_STEP

LINE_BREAK = " ⏎ "
_MAX_TEXT_CHARS = 20_000
_FACTORS = {"K": 1e3, "k": 1e3, "M": 1e6, "B": 1e9}
_ROUNDED = re.compile(rb"\d+(?:\.(\d*))?(?:[eE]\+?(\d{1,2})|([KkMB]))")
# A JSON decoder reads a column of numbers five times as fast as `float` and `int` do.
_FLOATS, _INTEGERS = json.Decoder(list[float]), json.Decoder(list[int])
_Number = TypeVar("_Number", int, float)

Record = tuple[bytes, ...]
"""A line, and then the text of each of its slots."""


def number(text: bytes) -> float:
    """Also reads `1,234` and `1.97K`."""
    try:
        return float(text)
    except ValueError:
        spelt = text.decode()
        factor = _FACTORS.get(spelt[-1])
        return value_of(spelt) if factor is None else round(value_of(spelt[:-1]) * factor, 6)


def count(text: bytes) -> int | None:
    return int(text) if text.isdigit() and len(text) < 16 else parse_count(number(text))


def rounded_to(text: bytes) -> int:
    """1000 for `12K`, and 100 for `2.06e+04`."""
    found = _ROUNDED.fullmatch(text)
    if not found:
        return 1
    power = int(found[2]) if found[2] else round(math.log10(_FACTORS[found[3].decode()]))
    return int(10 ** max(0, power - len(found[1] or "")))


def _decoded(decoder: "json.Decoder[list[_Number]]", texts: list[bytes]) -> list[_Number] | None:
    """None if some text is not a JSON number, as `nan`, `007` and `1,234` are not."""
    try:
        values = decoder.decode(b"[%b]" % b",".join(texts))
    except DecodeError:
        return None
    return values if len(values) == len(texts) else None


class Evidence(Sequence[str]):
    """Lines that are decoded only if an alert quotes them."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines

    @classmethod
    def of(cls, lines: Sequence[str]) -> "Evidence":
        return lines if isinstance(lines, Evidence) else cls([line.encode() for line in lines])

    def beside(self, below: "Evidence") -> "Evidence":
        """For rows that are each made of two lines."""
        pairs = zip(map(bytes.rstrip, self.lines), below.lines, strict=True)
        return Evidence(list(map(LINE_BREAK.encode().join, pairs)))

    def __len__(self) -> int:
        return len(self.lines)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "Evidence": ...
    def __getitem__(self, index: int | slice) -> "str | Evidence":
        if isinstance(index, slice):
            return Evidence(self.lines[index])
        return clean(self.lines[index]).replace(CURSOR_UP, "").strip()[:EVIDENCE_CHARS]


class Rows(Struct):
    template: Template
    records: list[Record]
    offsets: list[int]
    times: list[float] | None = None
    origins: list[Origin] | None = None
    indented: bool = False
    nested: bool = False
    first: int = 1
    """Where in a record the slots begin."""
    line_at: int = 0
    """Where in a record the whole line is."""
    known_counts: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self.records)

    def pick(self, rows: Sequence[int]) -> "Rows":
        """`rows` must rise."""
        if len(rows) == len(self.records):
            return self
        start, stop = rows[0], rows[-1] + 1
        take = itemgetter(slice(start, stop)) if stop - start == len(rows) else itemgetter(*rows)
        return structs.replace(
            self,
            records=list(take(self.records)),
            offsets=list(take(self.offsets)),
            times=self.times and list(take(self.times)),
            origins=self.origins and list(take(self.origins)),
            known_counts={},
        )

    def texts(self, slot: int) -> list[bytes]:
        return list(map(itemgetter(self.first + slot), self.records))

    def numbers(self, slot: int) -> list[float]:
        texts = self.texts(slot)
        return _decoded(_FLOATS, texts) or list(map(number, texts))

    def counts(self, slot: int) -> list[int]:
        """A text that is no plain count gives -1, so that its row is looked at by itself."""
        if slot not in self.known_counts:
            texts = self.texts(slot)
            counts = _decoded(_INTEGERS, texts)
            if not counts or max(counts) > MAX_STEP:
                plain = (text.translate(None, b",_") for text in texts)
                counts = [int(text) if text.isdigit() and len(text) < 16 else -1 for text in plain]
            self.known_counts[slot] = counts
        return self.known_counts[slot]

    def text(self, slot: int, row: int = 0) -> bytes:
        return self.records[row][self.first + slot]

    def number(self, slot: int, row: int = 0) -> float:
        return number(self.records[row][self.first + slot])

    def count(self, slot: int | None, row: int = 0) -> int | None:
        return None if slot is None else count(self.records[row][self.first + slot])

    def getter(self, slots: list[int | None]) -> Callable[[Record], object]:
        """Takes the texts of these slots from a record, to compare them with another's."""
        places = [self.first + slot for slot in slots if slot is not None]
        return itemgetter(*places) if places else len  # All records have the same length.

    def fingerprint(self) -> bytes:
        """Enough of the first row to know a second print of it."""
        return b" ".join(self.records[0][self.first : self.first + 12])

    def origin(self, row: int = 0) -> Origin:
        return self.origins[row] if self.origins else NO_ORIGIN

    def evidence(self) -> Evidence:
        return Evidence(list(map(itemgetter(self.line_at), self.records)))

    def line(self, row: int = 0) -> Line:
        """Enough of it to send as an event's evidence, or to read again."""
        text = clean(self.records[row][self.line_at]).replace(CURSOR_UP, "").rstrip()
        at = self.times[row] if self.times else None
        return Line(text, "", "", "", self.origin(row), self.nested, at, self.offsets[row])


def row_of(line: Line, header: tuple[str, ...] = ()) -> tuple[Rows | None, list[Token]]:
    is_a_record = line.body.startswith('{"') and line.body.endswith("}")
    if len(line.body) > _MAX_TEXT_CHARS and not is_a_record:
        return None, []
    mask, tokens = masked(line.body)
    template = template_of(mask, header)
    if template is None:
        return None, tokens
    record = (line.text.encode(), *(line.body[start:end].encode() for _, start, end in tokens))
    times = None if line.at is None else [line.at]
    origins = None if line.origin == NO_ORIGIN else [line.origin]
    rows = Rows(template, [record], [line.offset], times, origins, line.indented, line.nested)
    return rows, tokens
