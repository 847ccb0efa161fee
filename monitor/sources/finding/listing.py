"""Sort a folder's entries into logs, checkpoints, folders to enter, and things to leave alone."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from itertools import islice

from msgspec import Struct

from monitor.model.files import FileSkipped
from monitor.model.paths import is_within
from monitor.sources.checkpoints import single, trainer
from monitor.sources.checkpoints.names import final_name
from monitor.sources.finding import skipping
from monitor.sources.finding.links import Links
from monitor.sources.finding.targets import Scope, Targets
from monitor.sources.reading.rotation import log_of

MAX_ENTRIES = 200_000
MAX_DOUBTFUL_FILES = 2_000
"""More files than this in one folder, named alike and not like logs, are a data set."""
NEWEST_KEPT = 100
"""Where only their endings are alike, so many are still read, since a job writes after its data."""

_MAX_SKIPS_A_REASON = 20
_SERIAL = re.compile(r"[\da-f-]{8,}|\d+")


class Role(Enum):
    FOLDER = auto()
    LOG = auto()
    GENERATION = auto()
    """What a log was before it was rotated. Its changes are news of that log."""
    CHECKPOINT = auto()
    """One that is a single file."""


class Child(Struct, frozen=True):
    role: Role
    root: str
    named: bool = False
    linked: bool = False
    log: str | None = None
    """For a generation, its log."""


class Entries(Struct):
    folders: set[str] = set()
    files: set[str] = set()
    links: set[str] = set()

    @property
    def names(self) -> set[str]:
        return self.folders | self.files

    @property
    def count(self) -> int:
        return len(self.folders) + len(self.files)

    def digest(self) -> int:
        return hash((frozenset(self.folders), frozenset(self.files), frozenset(self.links)))


class Listing(Struct):
    children: dict[str, Child] = {}
    skipped: list[FileSkipped] = []
    limits: list[str] = []
    """What a limit left out. Any of that might be a log, so the user is told."""


def list_entries(folder: str) -> Entries:
    entries = Entries()
    with os.scandir(folder) as listing:
        for entry in islice(listing, MAX_ENTRIES):
            if entry.is_symlink():
                entries.links.add(entry.name)
                is_folder = os.path.isdir(entry.path)
            else:
                is_folder = entry.is_dir()
            (entries.folders if is_folder else entries.files).add(entry.name)
    return entries


class Sorter:
    def __init__(self, targets: Targets, has_read: Callable[[str], bool]) -> None:
        self._targets = targets
        self._links = Links(targets)
        self._has_read = has_read

    def sort(self, folder: str, entries: Entries, scope: Scope, *, in_checkpoint: bool) -> Listing:
        is_anchor = self._targets.is_anchor(folder)
        if not is_anchor and scope.patterns and (reason := skipping.marked_reason(entries.names)):
            return Listing(skipped=[FileSkipped(folder, reason)])
        real = os.path.realpath(folder)
        if is_anchor and real != folder:
            self._links.claim(folder, real)
        children: dict[str, Child] = {}
        reasons: dict[str, list[str]] = defaultdict(list)
        names = entries.names
        if in_checkpoint:
            names &= _offered_in_checkpoint(folder, scope)
        elif scope.root:
            reasons.update(skipping.bulk_data(entries.files - scope.named))
            names.difference_update(*reasons.values())
        for name in sorted(names):
            path = os.path.join(folder, name)
            judge = self._folder if name in entries.folders else self._file
            fate = judge(path, name, entries, scope, real)
            if isinstance(fate, Child):
                children[path] = fate
            elif fate:
                reasons[fate].append(name)
        limits = []
        if data_set := self._data_set_among(children):
            example = os.path.basename(data_set[0])
            limits.append(f"files such as {example} are not read: so many are taken for a data set")
            for path in data_set:
                del children[path]
        if entries.count >= MAX_ENTRIES:
            limits.append(f"entries past the first {MAX_ENTRIES:,} are not read")
        return Listing(children, _summed_up(folder, reasons), limits)

    def _data_set_among(self, children: dict[str, Child]) -> list[str]:
        doubtful = [
            path
            for path, child in children.items()
            if child.role is Role.LOG and is_doubtful(path, child) and not self._has_read(path)
        ]
        if len(doubtful) <= MAX_DOUBTFUL_FILES:
            return []
        numbered = _too_many_alike(doubtful, lambda name: _SERIAL.sub("0", name))
        rest = sorted(set(doubtful).difference(numbered))
        by_ending = _too_many_alike(rest, lambda name: os.path.splitext(name)[1])
        return numbered + sorted(by_ending, key=modified_time)[:-NEWEST_KEPT]

    def _folder(
        self, path: str, name: str, entries: Entries, scope: Scope, real_parent: str
    ) -> Child | str | None:
        reason = skipping.folder_reason(name)
        inner = scope.below(name, wild=reason is None)
        if not inner.patterns:
            return reason if scope.root and name not in scope.named else None
        linked = name in entries.links
        real = os.path.realpath(path) if linked else os.path.join(real_parent, name)
        if is_within(real_parent, real):
            return "a link to a folder above it"
        child = Child(Role.FOLDER, inner.patterns[0][0], linked=linked)
        return self._twin(path, real, inner, linked=linked) or child

    def _file(
        self, path: str, name: str, entries: Entries, scope: Scope, real_parent: str
    ) -> Child | str | None:
        folder = os.path.dirname(path)
        linked, named, root = name in entries.links, name in scope.named, scope.root_of(name)
        log = log_of(name, entries.files.__contains__)
        if log and scope.wants(log) and not self._has_read(path):
            log_path = os.path.join(folder, log)
            if log in entries.files or self._has_read(log_path):
                root = scope.root_of(log) or folder
                return Child(Role.GENERATION, root, log in scope.named, log=log_path)
        if not (root or named):
            return None
        if skipping.is_open_database(name, entries.files):
            return "a database"
        role = Role.CHECKPOINT if single.claims(name) else Role.LOG
        if role is Role.LOG and (reason := skipping.file_reason(name, named=named)):
            return reason
        real = os.path.realpath(path) if linked else os.path.join(real_parent, name)
        if role is Role.CHECKPOINT and linked and os.path.dirname(real) == real_parent:
            return f"the same as {os.path.basename(real)}"
        child = Child(role, root or folder, named, linked)
        return self._twin(path, real, None, linked=linked) or child

    def _twin(self, path: str, real: str, scope: Scope | None, *, linked: bool) -> str | None:
        if real == path:
            return None
        if way := self._links.other_way(path, real, scope):
            return f"the same as {way}"
        if linked or (scope is None and self._targets.is_anchor(path)):
            self._links.claim(path, real)
        return None


def is_doubtful(path: str, child: Child) -> bool:
    """Whether it might as well belong to a data set as to a job."""
    return not child.named and not skipping.is_likely_log(os.path.basename(path))


def _offered_in_checkpoint(folder: str, scope: Scope) -> frozenset[str]:
    name = os.path.basename(folder)
    return scope.named | {trainer.STATE} if final_name(name) == name else scope.named


def modified_time(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def _too_many_alike(paths: list[str], likeness: Callable[[str], str]) -> list[str]:
    alike = defaultdict(list)
    for path in paths:
        alike[likeness(os.path.basename(path))].append(path)
    return [path for group in alike.values() if len(group) > MAX_DOUBTFUL_FILES for path in group]


def _summed_up(folder: str, reasons: dict[str, list[str]]) -> list[FileSkipped]:
    skipped = []
    for reason, names in reasons.items():
        if len(names) > _MAX_SKIPS_A_REASON:
            skipped.append(FileSkipped(folder, f"many of its files: {reason}"))
        else:
            skipped += [FileSkipped(os.path.join(folder, name), reason) for name in sorted(names)]
    return skipped
