"""Mutations that know text. Coverage cannot see into a regex, so random bytes seldom pass one."""

import re

NUMBERS = (
    *("0", "00", "1", "-1", "0.0", "-0.0", "0.5", "1.", ".", "99", "0000", "9999", "1,000"),
    *("nan", "NaN", "inf", "-inf", "Infinity", "1e308", "-1e308", "1e999", "5e-324", "1e-999"),
    *(str(2**31), str(2**53), str(2**63), "9" * 15, "9" * 400, "٣", "²", "?", ""),
)

_NUMBER = re.compile(rb"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


def mutate(data, chance):
    numbers = list(_NUMBER.finditer(data))
    if numbers and chance.random() < 0.7:
        found, extreme = chance.choice(numbers), chance.choice(NUMBERS).encode()
        if chance.random() < 0.3:
            return _NUMBER.sub(lambda other: extreme if other[0] == found[0] else other[0], data)
        return data[: found.start()] + extreme + data[found.end() :]
    lines = data.splitlines(keepends=True) or [b""]
    line = chance.choice(lines)
    if chance.random() < 0.5:
        lines.remove(line)
    place = chance.randrange(len(lines) + 1)
    return b"".join([*lines[:place], line * chance.choice((0, 1, 1, 5)), *lines[place:]])
