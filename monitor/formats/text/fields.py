"""Finds the named numbers in a line, however they are punctuated."""

import re
from functools import lru_cache

from msgspec import Struct

from monitor.formats.numbers import NUMBER, parse_count, value_of

MAX_LINE_CHARS = 20_000
_KEY_CHARS = 120

_VALUE = re.compile(
    r"(?=[-+.\dnNiI])(?:(?<![\w.@/])(?<![\w]-)|(?<=[Ss]tep)|(?<=[Ee]poch)|(?<=[Ii]ter))"
    r"(?:(?P<other>\d++(?::\d\d){1,2}(?:\.\d++)?|\d++(?:[-.]\d++){2,}+)"
    rf"|(?P<number>{NUMBER})(?:\]?(?: {{0,8}}/ {{0,8}}| of )\[?(?P<size>{NUMBER}|\?++))?"
    r"(?P<unit>%|[A-Za-z][\w/]*+)?"
    rf"(?: ?\( ?(?P<mean>{NUMBER})\))?)",
    re.ASCII,
)
_WRAPPER = re.compile(r"(?:tensor|(?:tf\.)?Tensor|array|Array|np\.float\d\d)\(\[?")
_WRAPPER_END = re.compile(r"\]?, (?:shape=\(1?,?\), )?(?:device|dtype|grad_fn)=[^)]{0,80}\)")
_SEPARATOR = re.compile(r"[|,;\t{}\[\]=:]|\s[-–>]+\s|\s\s|^\W+|\.\s")
_UNIT_WORD = re.compile(r"^(?:ms|s|secs?|seconds|min|[KMG]i?B|\w+/s(?:ec)?|s/\w+) +")
_WIDE_PUNCTUATION = str.maketrans("，：；（）│", ",:;()|")
_TIME_UNITS = {"ms": 1e-3, "us": 1e-6}


class Field(Struct, gc=False):
    key: str
    """Empty if nothing names it, as in `[50/500]`."""
    value: float
    size: int | None = None
    """The 500 of `50/500`."""
    mean: float | None = None
    """The 4.6 of `4.5 (4.6)`."""
    unit: str = ""
    words: int = 0
    """How many words stand between it and the number before."""
    gap: str = ""
    """All that does."""

    @property
    def seconds(self) -> float:
        return self.value * _TIME_UNITS.get(self.unit, 1)


@lru_cache(maxsize=2048)
def _key_in(gap: str) -> tuple[str, int]:
    named = gap.rstrip(" \t:=[(#'\"~>").removesuffix(" is").removesuffix(" -")
    named = named.removesuffix("...")
    key = _UNIT_WORD.sub("", _SEPARATOR.split(named)[-1].strip(" '\"*"))
    if key.count("(") != key.count(")"):
        key = re.split(r"[()]", key)[-1].strip()
    return (key if any(map(str.isalpha, key)) else ""), len(re.findall(r"[^\W\d][\w./@-]*", gap))


def fields_in(text: str) -> list[Field]:
    if len(text) > MAX_LINE_CHARS:
        return []
    if not text.isascii():
        text = text.translate(_WIDE_PUNCTUATION)
    if "(" in text:
        text = _WRAPPER_END.sub("", _WRAPPER.sub("", text))
    fields, position = [], 0
    for found in _VALUE.finditer(text):
        gap = text[max(position, found.start() - _KEY_CHARS) : found.start()]
        position = found.end()
        _, number, size, unit, mean = found.groups()
        if number:
            key, words = _key_in(gap)
            size, mean = parse_count(size) if size else None, value_of(mean) if mean else None
            fields.append(Field(key, value_of(number), size, mean, unit or "", words, gap))
    return fields


def values_of(fields: list[Field]) -> dict[str, float]:
    """The named ones. Of two with one name the first counts."""
    values: dict[str, float] = {}
    for field in fields:
        if field.key:
            values.setdefault(field.key, field.value)
    return values


def values_in(text: str) -> dict[str, float]:
    return values_of(fields_in(text))
