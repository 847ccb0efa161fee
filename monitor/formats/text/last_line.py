"""Whether a file that stops with no line end stops in the middle of a number."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+]?\d(?:,?\d)*+(\.\d*+)?+([eE][-+]?\d*+)?+|\b(?:nan|inf)\b")
_ENOUGH_DIGITS = 3
_HALVED = re.compile(r"Attempted loss scale: (\d++)(\.0)?, reducing to (\d++)(?(2)\.0)$")


def is_whole(text: str) -> bool:
    """Whether a line with no end yet is provably complete, so that it may be read at once."""
    if found := _HALVED.search(text[-200:]):
        return int(found[1]) == 2 * int(found[3])
    return text.endswith("}") and "'epoch': " in text and text.count("{") == 1


def is_whole_drawing(text: str) -> bool:
    """tqdm ends each drawing by closing the bracket around its times and its postfix."""
    return "%|" in text and text.rstrip().endswith("]") and text.count("[") == text.count("]")


def without_cut_number(text: str, earlier: Sequence[str]) -> str:
    """`text`, less its last number if that may be half written, judging by lines like it."""
    if not text or text[-1] not in "0123456789.eE+-":
        return text
    numbers = list(_NUMBER.finditer(text))
    if not numbers or numbers[-1].end() < len(text):
        return text
    number, shape = numbers[-1], _shape(text)
    alike = [line for line in earlier if _shape(line).startswith(shape)]
    models = [list(_NUMBER.finditer(line))[len(numbers) - 1] for line in alike]
    models = [model for model in models if model[0][-1].isdigit()]
    goes_on = all(_shape(line) != shape for line in alike)
    whole = text[-1].isdigit() and (not models or _is_as_long(number, models, strict=goes_on))
    return text if whole else text[: number.start()]


def _shape(text: str) -> str:
    return "".join(_NUMBER.sub("\0", text).split())


def _is_as_long(number: re.Match[str], models: list[re.Match[str]], *, strict: bool) -> bool:
    """`strict`: the lines before it had more to follow, so this one was cut somewhere."""
    fraction, exponent = len(number[1] or ""), len(number[2] or "")
    fractions = {len(model[1] or "") for model in models}
    if exponent or all(model[2] for model in models):
        return exponent >= min((len(model[2]) for model in models if model[2]), default=0)
    if fractions == {0}:
        return not strict and len(number[0]) >= min(len(model[0]) for model in models)
    if strict or (len(fractions) == 1 and len(models) > 1):
        return fraction >= max(fractions)
    # Printed in full, so its length varies: only a stump gives itself away.
    return fraction >= min(*fractions, _ENOUGH_DIGITS + 1)
