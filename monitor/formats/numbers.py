"""Numbers as trainers print them."""

import re

from monitor.model.values import MAX_STEP

NUMBER = (
    r"[-+]?+(?:0++(?:nan|inf)\b|(?:\d{1,3}(?:[,_]\d{3})+(?!\d)|\d++)(?:\.\d*+)?+(?:[eE][-+]?\d++)?+"
    r"|\.\d++(?:[eE][-+]?\d++)?+|\.?+(?i:nan|inf(?:inity)?)(?:\.0)?+(?![A-Za-z]))"
)
"""A regex with no group: `12`, `1,234.5`, `8_160`, `2.`, `1.2E+00`, `nan`, `-Infinity`, `nan.0`."""

DECIMAL_COMMA = r"-?+(?:0,\d\d++|\d++,\d{4,}+)(?![,.]\d)"
"""Only where the comma cannot be one that parts thousands."""

_WHOLE_NUMBER = re.compile(NUMBER, re.ASCII)


def value_of(number: str) -> float:
    """For a text that `NUMBER` has matched."""
    try:
        return float(number)
    except ValueError:
        if re.fullmatch(DECIMAL_COMMA, number):
            return float(number.replace(",", "."))
        # A format such as `07.3f` pads even `nan` with zeros, Lightning's bar with `.0`, and
        # YAML writes `.nan`.
        return float(re.sub(r"[0.]+(?=[niNI])|,|\.0$", "", number))


def parse_number(value: object) -> float | None:
    """The value of a number, or of a text that is one and nothing else. A boolean is none."""
    if isinstance(value, float):
        return value
    if isinstance(value, str):
        text = value.strip()
        return value_of(text) if _WHOLE_NUMBER.fullmatch(text) else None
    if isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 1024:
        return float(value)
    return None


def parse_count(value: object) -> int | None:
    """A step or a total: a whole number from 0 to `MAX_STEP`, also as `12,000` or `200.0`."""
    number = parse_number(value)
    if number is None or not 0 <= number <= MAX_STEP or not number.is_integer():
        return None
    return int(number)
