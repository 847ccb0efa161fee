"""Takes what varies out of a line. Lines with the same mask belong to one template."""

import re
from typing import NamedTuple

from monitor.formats.numbers import DECIMAL_COMMA, NUMBER

# A mask has one of these control characters in place of each slot.
VALUE, CLOCK, TEXT = "\0", "\1", "\2"
SLOT = re.compile("[\0-\2]")
PADDED_AFTER = "[(:=/|,<"
"""Blanks between one of these and a slot only line up columns, so a mask leaves them out."""

_FILE_ENDINGS = (
    r"ckpt|pth?|h5|hdf5|keras|bin|png|jpg|npz|pkl|tar|safetensors|jsonl?|wav|py(?::\d++)?"
)
PATTERNS = {
    "path": r"(?:(?:~|\.{0,2}|[A-Z]:)[/\\][A-Za-z_.][\w.-]*+[/\\][^\s'\",)]*+"
    rf"|[^\s'\"(]{{1,400}}\.(?:{_FILE_ENDINGS})\b)",
    "drawing": r"\|[^|,\r\n]*+\|",
    "rule": r"(?:\[[=>.]++\]|(?:━|╸|╺|─){5,}+)",
    "id": r"(?:0x[0-9a-f]++|\d++(?:\.\d++){2,}+"
    r"|(?!\d++(?:e\d++)?+\b)[0-9a-f]{8,}+(?:-[0-9a-f]{4,}+)*+\b)",
    "clock": r"(?:\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d++)?+|\d{4}-\d\d-\d\d"
    r"|(?:\d++ days?, )?+\d++(?::\d\d){1,2}+(?:\.\d++)?+(?!\d))",
    "number": rf"(?:(?<=[:= ]){DECIMAL_COMMA}|{NUMBER})(?:[KkMB](?![A-Za-z]))?+",
}
"""The regex for each kind of slot. None has a group, and each also works on bytes."""

# Digits belong to a name in `top1` or `acc@5`, but not after a counter's name, as in `Epoch3`.
_AFTER_COUNTER = "|".join(
    f"(?<={word})"
    for stem in ("(?i:step)", "(?i:epoch)", "(?i:iter)", "(?i:batch)")
    for word in (stem, f"{stem}[-_]")
)
_NUMBER_STARTS = (
    r"(?=[-+.\dnNiI])(?:(?<![\w.@])(?<![A-Za-z_][-/])(?!(?<=of )[ni]|(?i:nan|inf)_)"
    rf"|(?=\d)(?:{_AFTER_COUNTER}|(?<=\b[Ee]p)|(?<=\bit)|(?<=\b[BES])|(?<=oss)(?=\d++\.\d)))"
)
_TOKEN = re.compile(
    r"""(?P<key>"[^"]{1,200}+"(?=:)|'[^']{1,200}+'(?=:))"""
    rf"|(?<![^\s'\"=(])(?=[^\s./\\]{{0,400}}+[./\\][./\\A-Za-z]|\S{{1,400}}\.[a-z])(?P<path>{PATTERNS['path']})"
    rf"|(?<=%)(?P<drawing>{PATTERNS['drawing']})|(?P<rule>{PATTERNS['rule']})"
    rf"|(?=[\da-f])(?<![\w.])(?:(?P<id>{PATTERNS['id']})|(?P<clock>{PATTERNS['clock']}))"
    rf"|{_NUMBER_STARTS}(?P<number>{PATTERNS['number']})",
    re.ASCII,
)
_PLACEHOLDERS = {"number": VALUE, "clock": CLOCK}
_BLANKS = re.compile(rf"(?<=[{re.escape(PADDED_AFTER)}]) ++(?=[\0-\2])|(?<= ) ++")


class Token(NamedTuple):
    """The text in one slot of one line."""

    kind: str
    start: int
    end: int


def masked(body: str) -> tuple[str, list[Token]]:
    parts, tokens, position = [], [], 0
    for found in _TOKEN.finditer(body):
        if (kind := found.lastgroup or "") != "key":
            start, end = found.span()
            parts += [body[position:start], _PLACEHOLDERS.get(kind, TEXT)]
            tokens.append(Token(kind, start, end))
            position = end
    return tidy("".join(parts) + body[position:]), tokens


def tidy(mask: str) -> str:
    return _BLANKS.sub("", mask)
