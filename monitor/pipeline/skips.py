"""The files that are not read, and why."""

import logging
from collections import Counter

from monitor.model.files import FileSkipped

MAX_WARNINGS_ALIKE = 3

log = logging.getLogger(__name__)


class Skips:
    def __init__(self, *, aloud: bool) -> None:
        self._aloud = aloud
        self._warnings: Counter[str] = Counter()
        self.by_path: dict[str, FileSkipped] = {}

    def add(self, path: str, reason: str, *, trouble: bool = False) -> None:
        skip = FileSkipped(path, reason.removeprefix(f"{path}: "), trouble)
        if trouble and self._aloud and self.by_path.get(path) != skip:
            self._warn(skip)
        self.by_path[path] = skip

    def notice(self, skip: FileSkipped) -> None:
        """A folder may be skipped in part for several reasons, and its trouble is the one kept."""
        known = self.by_path.get(skip.path)
        if skip.lifted:
            if known and known.reason == skip.reason:
                self.remove(skip.path)
        elif skip.trouble or not (known and known.trouble):
            self.add(skip.path, skip.reason, trouble=skip.trouble)

    def remove(self, path: str) -> None:
        self.by_path.pop(path, None)

    def troubles(self) -> list[FileSkipped]:
        """What might be a log. The API's thread may call this."""
        return [skip for skip in list(self.by_path.values()) if skip.trouble]

    def _warn(self, skip: FileSkipped) -> None:
        """A data set can put thousands of folders past a limit at once."""
        self._warnings[skip.reason] += 1
        count = self._warnings[skip.reason]
        if count <= MAX_WARNINGS_ALIKE:
            log.warning("%s: %s", skip.path, skip.reason)
        elif count.bit_count() == 1:
            log.warning("%s: %s (%d so far, see `trainmon doctor`)", skip.path, skip.reason, count)
