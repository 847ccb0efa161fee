"""The collector's one door to the watched files."""

import os
import shutil
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse
from typing import TypeVar

from monitor.model.files import Chunk, Cursor, Sighting
from monitor.model.paths import lineage
from monitor.sources.errors import ABSENT, Blocked, Vanished, explain
from monitor.sources.finding.agenda import Agenda
from monitor.sources.finding.looker import Looker
from monitor.sources.finding.news import News
from monitor.sources.finding.scout import Scout
from monitor.sources.finding.sweep import Sweep
from monitor.sources.finding.targets import Targets
from monitor.sources.finding.tree import Node, Stamp, Tree
from monitor.sources.finding.wakeups import Wakeups
from monitor.sources.hangs import RETRY_SECONDS, Guard, Hangs
from monitor.sources.reading.tail import Tail
from monitor.sources.settings import FollowSettings

_SURVEY_SECONDS = 10.0
_SWEEP_SECONDS = 2.0
_FREE_BYTES_SECONDS = 1.0
_T = TypeVar("_T")


class Follower:
    """Finds logs and checkpoints, reports their changes, and reads them.

    Until `start()` everything happens in the caller's thread. After it, no call holds the caller
    for long: reads raise `Blocked` instead. They raise `Unreadable` for a fault of the file itself.
    """

    def __init__(
        self,
        paths: Sequence[str],
        settings: FollowSettings,
        *,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        self._poll = settings.poll
        self._targets = targets = Targets(paths)
        self._tree = tree = Tree(settings.max_files)
        self._agenda = agenda = Agenda()
        self._news = News(wake)
        self._tail = Tail(settings, self._sight_again)
        self._hangs = hangs = Hangs(tree.device_of, self._sight_again)
        self._guard = Guard(hangs)
        self._wakeups = Wakeups(tree, targets, agenda)
        self._looker = Looker(
            settings, targets, tree, agenda, self._news, self._tail, hangs, self._wakeups
        )
        sweep = Sweep(tree, targets)
        self._scout = Scout(self._looker, tree, agenda, sweep, hangs, settings.sweep_seconds)
        self._read_ahead: dict[tuple[str, Cursor, int], Chunk] = {}
        self._free: dict[str, tuple[int | None, float]] = {}
        self._started, self._survey_ends = False, 0.0

    def start(self) -> None:
        self._set_at_rest(False)
        self._started, self._survey_ends = True, time.monotonic() + _SURVEY_SECONDS
        if not self._poll:
            self._wakeups.start()
        self._agenda.follow(self._targets.anchors)
        self._scout.start()

    def stop(self) -> None:
        self._scout.stop()
        self._wakeups.stop()
        self._guard.stop()

    def alive(self) -> bool:
        return self._scout.alive()

    def await_survey(self, seconds: float) -> bool:
        """Whether all that was there at the start has been found, or has had its time."""
        return self._agenda.await_survey(seconds) or time.monotonic() >= self._survey_ends

    def add(self, path: str) -> None:
        """Watch one more file, folder or glob."""
        anchor = self._targets.add(path)
        affected = [*self._tree.within(anchor), self._tree.get(os.path.dirname(anchor))]
        folders = [node for node in affected if node and node.is_folder]
        for folder in folders:
            folder.entries_digest = None
        self._agenda.follow([anchor, *(folder.path for folder in folders)], deep=True)

    def remove(self, paths: Iterable[str]) -> list[Sighting]:
        """Stop watching what only these paths led to. Returns the news, which may still name it."""
        for path in paths:
            self._targets.remove(path)
        folders = self._tree.nodes(lambda node: node.is_folder)
        for folder in folders:
            folder.entries_digest = None
        again = [*(folder.path for folder in folders), *self._targets.anchors]
        return self._look_now(again, _SURVEY_SECONDS)

    def covers(self, path: str) -> bool:
        return self._targets.covers(path)

    def remember(self, cursors: Mapping[str, Cursor]) -> None:
        """Tell what was read before a restart, so it is known under the name it has now."""
        for path, cursor in cursors.items():
            self._tail.remember(path, cursor)

    def survey(self, *, at_rest: bool) -> list[Sighting]:
        """Look at everything now. At rest, an incomplete checkpoint is corrupt."""
        self._set_at_rest(at_rest)
        known = [node.path for node in self._tree.nodes(lambda node: not node.dismissed)]
        return self._look_now([*self._targets.anchors, *known], _SURVEY_SECONDS)

    def catch_up(self) -> list[Sighting]:
        """Waits until the paths that were added have been looked at."""
        return self._look_now([], _SURVEY_SECONDS)

    def sweep_now(self, paths: Iterable[str]) -> list[Sighting]:
        """Look afresh at these logs and folders, before judging their silence."""
        wanted = set(paths)
        folders = tuple(
            os.path.join(node.path, "")
            for node in map(self._tree.get, wanted)
            if node and node.is_folder
        )
        nodes = self._tree.nodes(
            lambda node: (node.log or node.path) in wanted or node.path.startswith(folders)
        )
        return self._look_now([node.path for node in nodes if not node.dismissed], _SWEEP_SECONDS)

    def look_above(self, path: str) -> list[Sighting]:
        """List the folders above this file afresh, in case one of them was renamed."""
        return self._look_now(list(filter(self._tree.get, lineage(path))), _SWEEP_SECONDS)

    def take(self) -> list[Sighting]:
        return self._news.take()

    def dismiss(self, path: str) -> None:
        """It is no log. It is sighted again only if it is heard to be replaced or overwritten."""
        if node := self._tree.get(path):
            node.dismissed = True

    def head(self, path: str) -> bytes:
        return self._ask(path, "head", lambda: self._tail.head(path))

    def end(self, path: str) -> bytes:
        return self._ask(path, "end", lambda: self._tail.end(path))

    def read(self, path: str, cursor: Cursor, limit: int) -> Chunk:
        return self._read_ahead.pop((path, cursor, limit), None) or self._ask(
            path, (cursor, limit), lambda: self._tail.read(path, cursor, limit)
        )

    @contextmanager
    def reading_ahead(self, cursors: Mapping[str, Cursor], limit: int) -> Iterator[None]:
        """Reads these files in one call, since a change of threads costs more than a line.

        A file that fails or hangs is left to `read`, which says why.
        """
        chunks = {}

        def read_all() -> None:
            for path in filterfalse(self.is_blocked, cursors):
                with suppress(Exception):
                    chunks[path, cursors[path], limit] = self._tail.read(path, cursors[path], limit)

        if len(cursors) > 1:
            with suppress(Blocked):
                self._call(
                    os.path.join(os.path.commonpath(list(cursors)), "*"), "read ahead", read_all
                )
                self._read_ahead = chunks
        try:
            yield
        finally:
            self._read_ahead = {}

    def read_whole(self, path: str, limit: int) -> bytes:
        return self._ask(path, limit, lambda: self._tail.read_whole(path, limit))

    def held(self, path: str, cursors: Sequence[Cursor]) -> list[Cursor]:
        """Those of the cursors that could have been taken from this file."""
        return self._ask(path, tuple(cursors), lambda: self._tail.held(path, cursors))

    def inode(self, path: str) -> int | None:
        """None if there is nothing at this path."""
        return self._ask(path, "inode", lambda: _inode(path))

    def is_blocked(self, path: str) -> bool:
        return self._hangs.is_blocked(path)

    def free_bytes(self, path: str) -> int | None:
        """On the file system that holds this path, or would."""
        free, until = self._free.get(path, (None, 0.0))
        if time.monotonic() >= until:
            free = None
            with suppress(Blocked):
                free = self._call(path, "free", lambda: _free_bytes(path))
            self._free[path] = (free, time.monotonic() + _FREE_BYTES_SECONDS)
        return free

    def _set_at_rest(self, at_rest: bool) -> None:
        self._looker.at_rest = at_rest
        self._tail.holes.may_fill = not at_rest

    def _look_now(self, paths: Sequence[str], seconds: float) -> list[Sighting]:
        for node in filter(None, map(self._tree.get, paths)):
            node.rest_until = 0.0
        self._agenda.follow(paths, deep=True)
        if self._started:
            self._agenda.drain(seconds)
        else:
            self._scout.run_errands()
        return self.take()

    def _call(self, path: str, question: Hashable, work: Callable[[], _T]) -> _T:
        return self._guard.call(path, question, work) if self._started else work()

    def _ask(self, path: str, question: Hashable, work: Callable[[], _T]) -> _T:
        try:
            stamp, answer = self._call(path, question, lambda: (self._stamp(path), work()))
        except Vanished:
            self._sight_again(path)
            raise
        except OSError as error:
            explained = explain(path, error)
            if isinstance(explained, Blocked):
                self._hangs.failing.add(path)
            if not isinstance(error, PermissionError):
                self._sight_again(path, 0 if isinstance(explained, Vanished) else RETRY_SECONDS)
            raise explained from error
        if stamp != self._stamp(path):
            self._sight_again(path)  # The answer came late, and the file has moved on.
        return answer

    def _stamp(self, path: str) -> Stamp | None:
        node = self._tree.get(path)
        return node.stamp if node else None

    def _sight_again(self, path: str, seconds: float = 0) -> None:
        node = self._tree.get(path)
        nodes: list[Node] = [node] if node else self._tree.nodes(lambda each: each.log == path)
        for each in nodes:
            each.due = True
            self._agenda.later(each.path, seconds)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError as error:
        if error.errno not in ABSENT:
            raise
        return None


def _free_bytes(path: str) -> int | None:
    for place in lineage(os.path.abspath(path)):
        try:
            usage = shutil.disk_usage(place)
        except OSError as error:
            if error.errno not in ABSENT:
                break
        else:
            # Mounted buckets and some other file systems report no size at all.
            return usage.free if usage.total else None
    return None
