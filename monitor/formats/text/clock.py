"""Timestamps in the spellings that loggers use, as log time."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from operator import add

from msgspec import Struct

_UNKNOWN_YEAR = 2000
"""A leap year, so that every month and day exists."""

_DAY = 86400
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = "(?:" + "|".join(month.title() for month in _MONTHS) + ")"

TIME = re.compile(
    r"(?<![\d:.])(?P<hour>\d\d?):(?P<minute>\d\d):"
    r"(?P<seconds>\d\d(?:[.,]\d{1,9}|:\d{3}\b)?)(?!\d)"
    r"(?: ?[AP]M\b)?(?:Z| ?[-+]\d\d:?\d\d\b| (?:UTC|GMT)\b)?"
)
_DATE = re.compile(
    r"(?<![\w/'\"=.-])(?:"
    r"(?P<ymd>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d-\d\d-\d\d|20\d{6})"
    r"|(?P<mdy>\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d/\d\d/\d\d)"
    rf"|(?:[A-Z][a-z]{{2}},? )?(?P<named>{_MONTH} {{1,2}}\d\d?(?:,? \d{{4}})?"
    rf"|\d\d?[- /]{_MONTH}[- /]\d\d(?:\d\d)?)"
    r"|(?P<md>\d\d[-/]\d\d|[IWEFD]?[01]?\d[0-3]\d)"
    r")(?:[T_:,-]|,? {1,2})$"
)
_HOUR = re.compile(r"\d\d?$")
_MINUTES = {b"%02d" % minute: 60 * minute for minute in range(100)}
_YEAR_AFTER = re.compile(r"(?: [A-Z]{3,4})? (20\d\d)(?!\d)")
_FORECAST = re.compile(r"(?i)(?:\beta|finish|remain|until|\bend|estimat|complet)[^|,\d]{0,20}$")
_DURATION = re.compile(r"(?:(\d{1,5})(?: days?, |-))?(?:(\d{1,6}):)?(\d{1,4}):(\d\d(?:\.\d+)?)")
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_PLAIN_DURATIONS = {b"00:00", *(b"0" * digits + b":00:00" for digits in range(1, 7))}
_SEARCHED_CHARS = 300


def find_stamp(text: str) -> tuple[int, int] | None:
    """Where the line's first timestamp starts and ends. A forecast of the finish is none."""
    time = TIME.search(text, 0, _SEARCHED_CHARS)
    if not time:
        return None
    start, end = time.span()
    if day := _DATE.search(text, max(0, start - 24), start):
        start = day.start()
        if day.lastgroup == "md" and start > 1 and day["md"].isdigit():
            return None
        year = _YEAR_AFTER.match(text, end) if day.lastgroup == "named" else None
        end = year.end() if year else end
    elif len(time["hour"]) == 1 or text[:start] not in ("", "["):
        return None
    if start > 2 and _FORECAST.search(text, max(0, start - 30), start):
        return None
    return start, end


def durations(texts: list[bytes]) -> list[float]:
    """The seconds in each text, or 0 for one that is no duration."""
    column = b" ".join(texts)
    if not set(column.translate(_AS_ZEROS).split()) <= _PLAIN_DURATIONS:
        return [duration(text) or 0.0 for text in texts]
    packed = map(int, column.replace(b":", b"").split())  # Each is now a number, `HMMSS`.
    return [n // 10000 * 3600.0 + n // 100 % 100 * 60 + n % 100 for n in packed]


def duration(text: bytes) -> float | None:
    """The seconds in `MM:SS`, `H:MM:SS`, `2 days, H:MM:SS` or SLURM's `2-HH:MM:SS`."""
    found = _DURATION.fullmatch(text.decode())
    if not found:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return days * _DAY + hours * 3600 + minutes * 60 + seconds


@lru_cache(maxsize=64)
def _midnight(year: int, month: int, day: int) -> int | None:
    year += 2000 if year < 100 else 0
    try:
        return int(datetime(year, month, day, tzinfo=UTC).timestamp())
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _date_parts(text: str) -> tuple[str, tuple[int, ...]]:
    """The order in which a date is written, and its numbers."""
    found = _DATE.search(text)
    if not found:
        return "", ()
    order = found.lastgroup or ""
    digits = re.findall(r"\d+", found[order])
    if order == "named":
        month = next(n for n, name in enumerate(_MONTHS, 1) if name in found[order].lower())
        return "ymd" if digits[1:] else "md", (*map(int, digits[1:]), month, int(digits[0]))
    if len(digits) == 1:
        digits = [part for part in (digits[0][:-4], digits[0][-4:-2], digits[0][-2:]) if part]
    return "dmy" if order == "mdy" and "." in text else order, tuple(map(int, digits))


class Clock(Struct, omit_defaults=True):
    """Fills in what a stamp leaves out, so that one file's times never leap."""

    year: int = _UNKNOWN_YEAR
    month: int = 0
    dated: bool = False
    """Some stamp has given the year."""
    relied_on: bool = False
    """Readings went out with a year that was only assumed, so later stamps must keep to it."""
    midnight: int = 0
    since_midnight: int = 0
    """The seconds from there to the hour of the last stamp."""
    last_pair: tuple[int, int] | None = None
    day_first: bool = False
    shift: int = 0

    def read(self, stamp: str) -> float | None:
        time = TIME.search(stamp)
        if not time:
            return None
        hour = self._hour(stamp[: time.end("hour")], stamp[time.end("seconds") :])
        seconds = float(time["seconds"].replace(",", ".").replace(":", "."))
        return None if hour is None else hour + 60 * int(time["minute"]) + seconds

    def read_all(self, stamps: list[bytes], suffix: str = "") -> list[float] | None:
        """For stamps that end with their seconds, but for a `suffix`. None if one is no time."""
        parts = b":".join(stamps).split(b":")
        if len(parts) != 3 * len(stamps):
            return None
        hours: list[int] = []
        for head, alike in groupby(parts[::3]):
            if (hour := self._hour(head.decode(), suffix)) is None:
                return None
            hours += [hour] * len(list(alike))
        minutes = map(add, hours, map(_MINUTES.__getitem__, parts[1::3]))
        seconds = b":".join(parts[2::3]).replace(b",", b".").split(b":")
        return list(map(add, minutes, map(float, seconds)))

    def _hour(self, head: str, suffix: str) -> int | None:
        """When the hour began with which `head` ends."""
        time = _HOUR.search(head)
        if not time or (hour := int(time[0])) > 24:
            return None
        if "AM" in suffix or "PM" in suffix:
            hour = hour % 12 + 12 * ("PM" in suffix)
        since = hour * 3600
        order, numbers = _date_parts(head[: time.start()])
        if order == "md" and (year := _YEAR_AFTER.search(suffix)):
            order, numbers = "ymd", (int(year[1]), *numbers)
        if order:
            midnight = self._yearless(*numbers) if order == "md" else self._dated(order, *numbers)
        else:
            midnight = self.midnight + _DAY * (since < self.since_midnight - _DAY // 2)
        if midnight is None:
            return None
        self.midnight, self.since_midnight = midnight, since
        return midnight + since

    def _yearless(self, month: int, day: int) -> int | None:
        if not 1 <= month <= 12:
            return None
        # The year is the one that puts the stamp nearest to the last.
        self.year += (month < self.month - 6) - (self.dated and month > self.month + 6)
        self.month = month
        return _midnight(self.year, month, day)

    def _dated(self, order: str, *numbers: int) -> int | None:
        year, month, day = numbers if order == "ymd" else self._either_order(order, *numbers)
        if self.relied_on and not self.dated:
            return self._yearless(month, day) if self.month else self.midnight
        midnight = _midnight(year, month, day)
        if midnight is None:
            return None
        self.year, self.month, self.dated = year, month, True
        return midnight + self.shift

    def _either_order(self, order: str, *numbers: int) -> tuple[int, int, int]:
        first, second, year = numbers
        before, self.last_pair = self.last_pair, (first, second)
        if not self.day_first and before == (first - 1, second):
            # Midnight shows that the day comes first. Go on from the date as it was misread.
            misread, true = _midnight(year, *before), _midnight(year, second, first - 1)
            self.day_first, self.shift = True, (misread - true if misread and true else 0)
        self.day_first = self.day_first or order == "dmy" or first > 12
        return (year, second, first) if self.day_first else (year, first, second)
