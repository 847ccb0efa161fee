"""The names that a log takes when it is rotated, and their order.

`train.log.2.gz`, `train.log.1` and `train.log` are one log in three generations. Nothing needs
to be stored to know that, so it holds across restarts and for files at rest.
"""

import os
import re
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

_DATE = r"20\d\d-?[01]\d-?[0-3]\d(?:[-_T.]?\d[\d_:.-]{0,20})?"
_ROTATED = re.compile(
    rf"(?P<log>.+?)(?:\.(?P<number>[1-9]\d{{0,2}})|[-._]{_DATE}|\.old|\.bak)?(?:\.gz)?"
)
_DATED_STEM = re.compile(rf"(?P<stem>.+)\.{_DATE}(?P<suffix>\.log)(?:\.gz)?")
_DOCUMENTS = (".json", ".toml", ".yaml", ".yml")


def log_of(name: str, has_sibling: Callable[[str], bool]) -> str | None:
    """The name of the log that this would be an earlier generation of."""
    if dated := _DATED_STEM.fullmatch(name):
        return dated["stem"] + dated["suffix"]
    match = _ROTATED.fullmatch(name)
    if not match or (log := match["log"]) == name:
        return None
    # Rotation counts from 1; files counted from 0 belong to ranks.
    if match["number"] and has_sibling(f"{log}.0"):
        return None
    return log


def log_beside(path: str) -> str | None:
    folder, name = os.path.split(path)
    log = log_of(name, lambda sibling: os.path.lexists(os.path.join(folder, sibling)))
    return log and os.path.join(folder, log)


def generations(path: str) -> list[tuple[str, int]]:
    """The paths and inodes of a log's earlier generations, oldest first."""
    folder, name = os.path.split(path)
    if name.endswith(_DOCUMENTS):
        return []
    found: dict[str, os.stat_result] = {}
    for rotated in _rotated_in(folder).get(name, ()):
        with suppress(FileNotFoundError):
            status = os.stat(os.path.join(folder, rotated))
            if stat.S_ISREG(status.st_mode):
                found[rotated] = status
    order = _oldest_first(name, {rotated: found[rotated].st_mtime_ns for rotated in found})
    return [(os.path.join(folder, rotated), found[rotated].st_ino) for rotated in order]


def with_inode(folder: str, inode: int | None) -> list[str]:
    """Finds a file that was moved aside under any name at all."""
    with os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.inode() == inode]


def _oldest_first(log: str, times: dict[str, int]) -> list[str]:
    by_name = sorted(times, key=lambda name: (-_number(name), name))
    series = [name for name in by_name if name.removesuffix(".gz") not in _lone_names(log)]
    # Compressing a file may renew its time, which cannot truly be later than its successor's.
    if any(name.endswith(".gz") for name in series):
        for newer, older in pairwise(reversed(series)):
            times[older] = min(times[older], times[newer])
    return sorted(by_name, key=times.__getitem__)


def _lone_names(log: str) -> tuple[str, ...]:
    return log, f"{log}.old", f"{log}.bak"


def _number(rotated: str) -> int:
    match = _ROTATED.fullmatch(rotated)
    return int(match["number"] or 0) if match else 0


def _rotated_in(folder: str) -> dict[str, list[str]]:
    try:
        changed = os.stat(folder).st_mtime_ns
        # Two changes within one tick of the clock leave the same time.
        if abs(time.time_ns() - changed) < 50_000_000:
            return _group(os.listdir(folder))
        return _rotated_as_of(folder, changed)
    except PermissionError:
        return {}


@lru_cache(maxsize=16)
def _rotated_as_of(folder: str, changed: int) -> dict[str, list[str]]:
    """Spares the first read of each of a thousand logs a listing of the other thousand."""
    return _group(os.listdir(folder))


def _group(listing: Iterable[str]) -> dict[str, list[str]]:
    names = set(listing)
    groups: dict[str, list[str]] = {}
    for name in names:
        log = log_of(name, names.__contains__)
        half_compressed = name.endswith(".gz") and name[:-3] in names and name[:-3] != log
        if log and not half_compressed:
            groups.setdefault(log, []).append(name)
    return groups
