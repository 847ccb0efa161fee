"""The files that are not read, and why."""

import logging

from monitor.model.files import FileSkipped

log = logging.getLogger(__name__)


class Skips:
    def __init__(self, *, aloud: bool) -> None:
        self._aloud = aloud
        self.by_path: dict[str, FileSkipped] = {}

    def add(self, path: str, reason: str, *, trouble: bool = False) -> None:
        skip = FileSkipped(path, reason.removeprefix(f"{path}: "), trouble)
        if trouble and self._aloud and self.by_path.get(path) != skip:
            log.warning("%s: %s", path, skip.reason)
        self.by_path[path] = skip

    def remove(self, path: str) -> None:
        self.by_path.pop(path, None)
