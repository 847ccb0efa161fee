"""Finds the few records that some format may want, without looking at the others one by one."""

import threading
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

import hyperscan

WIPE = b" " * 16
"""tqdm blanks its bar with a record of nothing but spaces, at least so many."""

_WINDOW_BYTES = 32768


class _Search(threading.local):
    """Many words at once, in any letter case. Hyperscan needs working memory for each thread."""

    def __init__(self, words: Sequence[bytes], numbers: Sequence[int], flags: int = 0) -> None:
        self.database = hyperscan.Database()
        flags |= hyperscan.HS_FLAG_CASELESS
        self.database.compile(list(words), list(numbers), flags=flags, literal=True)


class Gate:
    """Knows each format's cues: words, one of which is in every line that it reads."""

    def __init__(self, cues: Sequence[Sequence[str]]) -> None:
        words = [word.encode() for group in cues for word in group]
        owners = [number for number, group in enumerate(cues) for _ in group]
        self._in_line = _Search(words, owners, hyperscan.HS_FLAG_SINGLEMATCH)
        shortest = {word for word in words if not any(o in word for o in words if o != word)}
        shortest |= {WIPE + b"\r", WIPE + b"\n"}
        self._in_chunk = _Search(sorted(shortest), range(len(shortest)))

    def formats_for(self, text: str) -> set[int]:
        numbers: set[int] = set()
        self._in_line.database.scan(text.encode(), lambda number, *_: numbers.add(number))
        return numbers

    def cue_ends(self, data: bytes) -> list[int]:
        ends: list[int] = []
        self._in_chunk.database.scan(data, lambda _id, _start, end, _flags, _: ends.append(end))
        return sorted(ends)


@lru_cache(maxsize=8)
def gate_for(cues: tuple[tuple[str, ...], ...]) -> Gate:
    return Gate(cues)


class Records:
    """The records of one chunk, which begins and ends with a line end."""

    def __init__(self, data: bytes, end: int, gate: Gate) -> None:
        self._data, self._end, self._gate = data, end, gate
        self._window = self._window_end = 0
        self._cues: list[int] = []

    def next_with_cue(self, position: int) -> int:
        """Where the first record with a cue starts, from `position` on; else the chunk's end."""
        data = self._data
        while position < self._end:
            if position >= self._window_end:
                self._window = position - 1
                self._window_end = self.end_of(min(position + _WINDOW_BYTES, self._end - 1)) + 1
                self._cues = self._gate.cue_ends(data[self._window : self._window_end])
            index = bisect_right(self._cues, position - self._window)
            if index < len(self._cues):
                cue = self._window + self._cues[index] - 1
                start = max(position, data.rfind(b"\n", position, cue) + 1)
                return max(start, data.rfind(b"\r", start, cue) + 1)
            position = self._window_end
        return self._end

    def end_of(self, position: int) -> int:
        """The line end at or after `position`."""
        data, limit = self._data, self._end
        # A log may lack either kind, so each search is kept short and then doubled.
        reach = 512
        while True:
            stop = min(position + reach, limit)
            newline = data.find(b"\n", position, stop)
            carriage = data.find(b"\r", position, stop if newline < 0 else newline)
            if carriage >= 0 or newline >= 0:
                return carriage if carriage >= 0 else newline
            position, reach = stop, reach * 2
