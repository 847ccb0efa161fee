"""Whether a file that stops with no line end stops in the middle of a number."""

import re
from collections.abc import Sequence

_LAST_NUMBER = re.compile(r"(?<![\w.])[-+]?\d[\d,]*+(\.\d*+)?+([eE][-+]?\d*+)?+$")
_NUMBERS = re.compile(r"[-+]?\d[\d,]*+(?:\.\d*+)?+(?:[eE][-+]?\d*+)?+|\s+|\b(?:nan|inf)\b")
_ENOUGH_DIGITS = 3
_SEARCHED_CHARS = 60


def without_cut_number(text: str, earlier: Sequence[str]) -> str:
    """`text`, less its last number if that may be half written, judging by lines like it."""
    number = _last_number(text)
    if not number:
        return text
    shape = _NUMBERS.sub("", text)
    alike = [line for line in earlier if _NUMBERS.sub("", line).startswith(shape)]
    twins = [line for line in alike if _NUMBERS.sub("", line) == shape]
    models = [found for line in twins if (found := _last_number(line))]
    whole = number[0][-1].isdigit() and (bool(twins) or not alike) and _as_long(number, models)
    return text if whole else text[: number.start()]


def _last_number(text: str) -> re.Match[str] | None:
    return _LAST_NUMBER.search(text, max(0, len(text) - _SEARCHED_CHARS))


def _as_long(number: re.Match[str], models: list[re.Match[str]]) -> bool:
    if not models:
        return True
    fraction, exponent = len(number[1] or ""), len(number[2] or "")
    fractions = {len(model[1] or "") for model in models}
    if exponent or all(model[2] for model in models):
        return exponent >= min((len(model[2]) for model in models if model[2]), default=0)
    if fractions == {0}:
        return len(number[0]) >= min(len(model[0]) for model in models)
    if len(fractions) == 1 and len(models) > 1:
        return fraction >= min(fractions)
    # Printed in full, so its length varies: only a stump gives itself away.
    return fraction >= min(*fractions, _ENOUGH_DIGITS + 1)
