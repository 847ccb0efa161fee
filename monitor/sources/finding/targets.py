"""Which paths the user asked for: files, folders and globs, whether or not they exist yet."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import count

from msgspec import Struct

from monitor.model.paths import lineage
from monitor.sources.finding.skipping import file_reason, folder_reason

_MAGIC = re.compile(r"[*?[]")

Pattern = tuple[str, ...]
"""The parts of a glob that are still to be matched. None left means everything below."""


class Scope(Struct, frozen=True):
    """What is wanted of one folder's entries."""

    patterns: tuple[tuple[str, Pattern], ...]
    """Each with its root, the earliest asked for first."""
    named: frozenset[str] = frozenset()

    @property
    def root(self) -> str | None:
        """Set if the whole folder is wanted."""
        return next((root for root, pattern in self.patterns if not pattern), None)

    def root_of(self, name: str) -> str | None:
        """Set if a folder or a glob takes in the file of this name."""
        for root, pattern in self.patterns:
            if () in _advance(pattern, name, wild=True):
                return root
        return None

    def wants(self, name: str) -> bool:
        if name in self.named:
            return True
        return self.root_of(name) is not None and file_reason(name, named=False) is None

    def includes(self, other: "Scope") -> bool:
        mine = {pattern for _, pattern in self.patterns}
        return () in mine or all(pattern in mine for _, pattern in other.patterns)

    def below(self, name: str, *, wild: bool) -> "Scope":
        """A subfolder's scope. Unless `wild`, it counts only where a glob spells it out."""
        steps = (
            (root, rest)
            for root, pattern in self.patterns
            for rest in _advance(pattern, name, wild=wild)
        )
        return Scope(tuple(dict.fromkeys(steps)))


class Targets:
    def __init__(self, paths: Iterable[str]) -> None:
        self._patterns: dict[str, list[Pattern]] = {}
        self._named: dict[str, set[str]] = {}
        self._rank: dict[str, int] = {}
        self._ranks = count()
        for path in paths:
            self.add(path)

    @property
    def anchors(self) -> list[str]:
        return list(self._patterns)

    def add(self, path: str) -> str:
        """Returns the anchor: the path itself, or a glob's fixed part."""
        anchor, pattern = _split(path)
        self._rank.setdefault(anchor, next(self._ranks))
        self._patterns.setdefault(anchor, []).append(pattern)
        if not pattern:
            folder, name = os.path.split(anchor)
            self._named.setdefault(folder, set()).add(name)
        return anchor

    def remove(self, path: str) -> None:
        """Undoes one `add`: the user and a SLURM job may both have named the path."""
        anchor, pattern = _split(path)
        left = list(self._patterns.get(anchor, ()))
        with suppress(ValueError):
            left.remove(pattern)
        if left:
            self._patterns[anchor] = left
        else:
            self._patterns.pop(anchor, None)
            self._rank.pop(anchor, None)
        folder, name = os.path.split(anchor)
        if () not in left and folder in self._named:
            self._named[folder].discard(name)
            if not self._named[folder]:
                del self._named[folder]

    def covers(self, path: str) -> bool:
        """Whether this file or folder is asked for, by itself or as part of something else."""
        folder, name = os.path.split(path)
        scope = self.scope(folder)
        return name in scope.named or scope.root_of(name) is not None

    def is_anchor(self, path: str) -> bool:
        return path in self._patterns

    def scope(self, folder: str) -> Scope:
        scope = Scope(())
        for path in reversed(list(lineage(folder))):
            if scope.patterns:
                name = os.path.basename(path)
                scope = scope.below(name, wild=folder_reason(name) is None)
            if own := self._patterns.get(path):
                patterns = [*scope.patterns, *((path, pattern) for pattern in own)]
                scope = Scope(tuple(sorted(patterns, key=lambda each: self._rank.get(each[0], 0))))
        return Scope(scope.patterns, frozenset(self._named.get(folder, ())))


def is_there(path: str) -> bool:
    """Whether a file or folder exists, or a glob matches anything."""
    anchor, pattern = _split(path)
    if not pattern:
        return os.path.exists(anchor)
    return any(glob.iglob(os.path.join(*pattern), root_dir=anchor, recursive=True))


def _split(path: str) -> tuple[str, Pattern]:
    """A part that exists as it is written, such as `lr[0.1]`, is no pattern."""
    anchor = os.path.abspath(os.path.expanduser(path))
    pattern: Pattern = ()
    while _MAGIC.search(anchor) and not os.path.lexists(anchor):
        anchor, last = os.path.split(anchor)
        pattern = (last, *pattern)
    return anchor, pattern


def _advance(pattern: Pattern, name: str, *, wild: bool) -> list[Pattern]:
    """What may be left of a pattern once it has met one more part of a path."""
    if not pattern:
        return [()] if wild else []
    first, rest = pattern[0], pattern[1:]
    if first == "**":
        stays = [pattern] if wild and rest else []
        return stays + _advance(rest, name, wild=wild)
    return [rest] if name == first or (wild and fnmatchcase(name, first)) else []
