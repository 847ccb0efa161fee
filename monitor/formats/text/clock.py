"""Timestamps in the spellings that loggers use, as log time."""

import re
from datetime import date
from functools import lru_cache

from msgspec import Struct

_DAY = 86400
_FIRST_DAY = date(1970, 1, 1).toordinal()
_UNKNOWN_YEAR = 2000  # a leap year, so that every month and day exists
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = "(?:" + "|".join(month.title() for month in _MONTHS) + ")"

_TIME = re.compile(
    r"(?<![\d:.])(\d\d?):(\d\d):(\d\d)([.,]\d{1,9}|:\d{3}\b)?(?!\d)"
    r"(?: ?([AP])M\b)?(?:Z| ?[-+]\d\d:?\d\d\b| (?:UTC|GMT)\b)?"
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
_YEAR_AFTER = re.compile(r"(?: [A-Z]{3,4})? (20\d\d)(?!\d)")
_FORECAST = re.compile(r"(?i)(?:\beta|finish|remain|until|\bend|estimat|complet)[^|,\d]{0,20}$")
_SEARCHED_CHARS = 300


@lru_cache(maxsize=64)
def _midnight(year: int, month: int, day: int) -> int | None:
    try:
        days = date(year + 2000 if year < 100 else year, month, day).toordinal()
    except ValueError:
        return None
    return (days - _FIRST_DAY) * _DAY


@lru_cache(maxsize=64)
def iso_minute(text: bytes) -> int | None:
    """Log time of `2026-03-01 10:00`."""
    midnight = _midnight(int(text[:4]), int(text[5:7]), int(text[8:10]))
    return None if midnight is None else midnight + int(text[11:13]) * 3600 + int(text[14:]) * 60


def duration(text: str) -> float | None:
    """Seconds in `MM:SS`, `H:MM:SS` or `2 days, H:MM:SS`."""
    found = re.fullmatch(r"(?:(\d{1,5}) days?, )?(?:(\d{1,6}):)?(\d\d?):(\d\d(?:\.\d+)?)", text)
    if not found:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return days * _DAY + hours * 3600 + minutes * 60 + seconds


def _minute_of_day(time: re.Match[str]) -> int:
    hour = int(time[1])
    if time[5]:
        hour = hour % 12 + (12 if time[5] == "P" else 0)
    return hour * 3600 + int(time[2]) * 60


class Clock(Struct, omit_defaults=True):
    """Fills in what a stamp leaves out, so that one file's times never leap."""

    last_year: int = _UNKNOWN_YEAR
    assumed_year: int | None = None
    month: int = 0
    days: int = 0
    minute_of_day: int = 0
    last_pair: tuple[int, int] | None = None
    day_first: bool = False
    shift: int = 0

    def find(self, text: str) -> tuple[float, int, int] | None:
        """The first timestamp in a line, with where it starts and ends."""
        time = _TIME.search(text, 0, _SEARCHED_CHARS)
        if not time or int(time[1]) > 24:
            return None
        start, end = time.span()
        minute = _minute_of_day(time)
        if day := _DATE.search(text, max(0, start - 24), start):
            start = day.start()
            year = _YEAR_AFTER.match(text, end) if day.lastgroup == "named" else None
            end = year.end() if year else end
            midnight = self._date(day, int(year[1]) if year else None)
        elif len(time[1]) == 2 and text[:start] in ("", "["):
            midnight = self._undated(minute)
        else:
            return None
        if midnight is None or (start > 2 and _FORECAST.search(text, max(0, start - 30), start)):
            return None
        seconds = float(f"{time[3]}.{time[4][1:]}" if time[4] else time[3])
        return midnight + minute + seconds, start, end

    def _date(self, found: re.Match[str], year: int | None) -> int | None:
        kind = found.lastgroup or ""
        digits = re.findall(r"\d+", found[kind])
        if len(digits) == 1 and kind != "named":
            digits = [part for part in (digits[0][:-4], digits[0][-4:-2], digits[0][-2:]) if part]
            if kind == "md" and found.start() > 1 and found[kind][0].isdigit():
                return None
        numbers = [int(part) for part in digits]
        if kind == "mdy":
            return self._either_order(*numbers, dotted="." in found[kind])
        if kind == "ymd":
            year, month, day = numbers
        elif kind == "md":
            month, day = numbers
        else:
            name = found[kind].lower()
            month = next(index for index, short in enumerate(_MONTHS, 1) if short in name)
            day, year = numbers[0], numbers[1] if len(numbers) > 1 else year
        if year is None:
            return _midnight(self._year_for(month), month, day)
        self.last_year = year
        return _midnight(year, month, day)

    def _year_for(self, month: int) -> int:
        new_year = self.month == 12 and month == 1
        self.assumed_year = (self.assumed_year or self.last_year) + new_year
        self.month = month
        return self.assumed_year

    def _either_order(self, *numbers: int, dotted: bool) -> int | None:
        first, second, year = numbers
        before, self.last_pair, self.last_year = self.last_pair, (first, second), year
        if not self.day_first and before == (first - 1, second):
            # Midnight shows that the day comes first. Go on from the date as it was misread.
            misread, true = _midnight(year, *before), _midnight(year, second, first - 1)
            self.day_first, self.shift = True, (misread - true if misread and true else 0)
        self.day_first = self.day_first or dotted or first > 12
        midnight = _midnight(year, *((second, first) if self.day_first else (first, second)))
        return None if midnight is None else midnight + self.shift

    def _undated(self, minute_of_day: int) -> int:
        self.days += minute_of_day < self.minute_of_day - _DAY // 2
        self.minute_of_day = minute_of_day
        return self.days * _DAY
