"""The regular looks that find what events miss, at a cost that does not grow with the watch.

Each tick takes whatever lately changed with no event, and the next share of everything else.
"""

import os
import time
from collections.abc import Callable, Iterator

from monitor.sources.finding.agenda import Errand
from monitor.sources.finding.targets import Targets
from monitor.sources.finding.tree import Node, Tree

FILES_A_TICK = 50
FOLDERS_A_TICK = 10
ANCHORS_A_TICK = 10
ENTRIES_A_TICK = 50
ACTIVE_SECONDS = 120.0
NEW_SECONDS = 3.0
"""Short, since a whole tree of quiet logs may turn up at once."""

_ENTRIES_A_LISTING = 25
"""Opening a folder costs about as much as reading this many of its entries."""


class _RoundRobin:
    """Goes round some paths, spending a fixed allowance each tick."""

    def __init__(
        self,
        members: Callable[[], list[str]],
        allowance: int,
        cost: Callable[[str], int] = lambda _: 1,
    ) -> None:
        self._members = members
        self._allowance = allowance
        self._cost = cost
        self._waiting: list[str] = []
        self._credit = 0

    def share(self) -> Iterator[str]:
        self._credit = min(self._credit, 0) + self._allowance
        if self._credit > 0 and not self._waiting:
            self._waiting = self._members()
        while self._waiting and self._credit > 0:
            path = self._waiting.pop()
            self._credit -= self._cost(path)
            yield path


class Sweep:
    def __init__(self, tree: Tree, targets: Targets) -> None:
        self._tree = tree
        self._active: dict[str, float] = {}
        self._stats = (
            _RoundRobin(lambda: targets.anchors, ANCHORS_A_TICK),
            _RoundRobin(lambda: self._paths(_is_followed_file), FILES_A_TICK),
            _RoundRobin(lambda: self._paths(_is_folder), FOLDERS_A_TICK),
        )
        # On NFS and on mounted buckets, a folder's time may not move when its entries do.
        self._listings = _RoundRobin(
            lambda: self._paths(_is_folder), ENTRIES_A_TICK, self._listing_cost
        )

    def note_change(self, path: str, *, is_new: bool) -> None:
        """Where one file is written unheard, its neighbours will be too."""
        until = time.monotonic() + (NEW_SECONDS if is_new else ACTIVE_SECONDS)
        for each in (path, os.path.dirname(path)):
            self._active[each] = max(until, self._active.get(each, 0.0))

    def tick(self) -> list[Errand]:
        now = time.monotonic()
        deep: dict[str, bool] = {}
        for path, until in list(self._active.items()):
            node = self._tree.get(path)
            if node is None or node.dismissed or until < now:
                self._active.pop(path, None)
            else:
                deep[path] = not node.is_folder
        for stats in self._stats:
            for path in stats.share():
                deep.setdefault(path, False)
        deep.update(dict.fromkeys(self._listings.share(), True))
        return [Errand(path, is_deep, True) for path, is_deep in deep.items()]

    def _paths(self, wanted: Callable[[Node], bool]) -> list[str]:
        return [node.path for node in self._tree.nodes(wanted)]

    def _listing_cost(self, path: str) -> int:
        node = self._tree.get(path)
        return _ENTRIES_A_LISTING + (node.entry_count if node else 0)


def _is_followed_file(node: Node) -> bool:
    return not node.is_folder and not node.dismissed


def _is_folder(node: Node) -> bool:
    return node.is_folder
