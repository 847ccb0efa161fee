"""The regular looks that find what events miss, at a cost that does not grow with the watch.

Each tick takes whatever lately changed with no event, and the next share of everything else.
"""

import time
from collections.abc import Callable, Iterator

from monitor.sources.finding.agenda import Errand
from monitor.sources.finding.targets import Targets
from monitor.sources.finding.tree import Node, Tree

FILES_A_TICK = 100
FOLDERS_A_TICK = 25
ENTRIES_A_TICK = 100
ACTIVE_SECONDS = 120.0

_ENTRIES_A_LISTING = 20
"""Opening a folder costs about as much as reading this many of its entries."""
_TICKS_A_ROUND_OF_LISTINGS = 4


class _Rota:
    """Goes round the nodes, spending a fixed allowance each tick."""

    def __init__(
        self,
        members: Callable[[], list[Node]],
        allowance: int,
        cost: Callable[[Node], int] = lambda _: 1,
        min_ticks: int = 1,
    ) -> None:
        self._members = members
        self._allowance = allowance
        self._cost = cost
        self._min_ticks = min_ticks
        self._waiting: list[Node] = []
        self._credit = 0
        self._ticks = 0

    def share(self) -> Iterator[str]:
        self._ticks += 1
        self._credit = min(self._credit, 0) + self._allowance
        if not self._waiting and self._ticks >= self._min_ticks:
            self._waiting, self._ticks = self._members(), 0
        while self._waiting and self._credit > 0:
            node = self._waiting.pop()
            self._credit -= self._cost(node)
            yield node.path


class Sweep:
    def __init__(self, tree: Tree, targets: Targets) -> None:
        self._tree = tree
        self._targets = targets
        self._active: dict[str, float] = {}
        self._absent: list[str] = []
        self._files = _Rota(lambda: tree.nodes(_is_followed_file), FILES_A_TICK)
        self._folders = _Rota(lambda: tree.nodes(_is_folder), FOLDERS_A_TICK)
        # On NFS and on mounted buckets, a folder's time may not move when its entries do.
        self._listings = _Rota(
            lambda: tree.nodes(_is_folder),
            ENTRIES_A_TICK,
            lambda node: _ENTRIES_A_LISTING + node.entry_count,
            _TICKS_A_ROUND_OF_LISTINGS,
        )

    def note_change(self, path: str) -> None:
        self._active[path] = time.monotonic() + ACTIVE_SECONDS

    def tick(self) -> list[Errand]:
        now = time.monotonic()
        errands = []
        for path, until in list(self._active.items()):
            node = self._tree.get(path)
            if node is None or node.dismissed or until < now:
                self._active.pop(path, None)
            else:
                errands.append(Errand(path, deep=not node.is_folder, swept=True))
        self._absent = self._absent or [a for a in self._targets.anchors if not self._tree.get(a)]
        absent, self._absent = self._absent[:FOLDERS_A_TICK], self._absent[FOLDERS_A_TICK:]
        shallow = (*absent, *self._files.share(), *self._folders.share())
        errands += [Errand(path, False, True) for path in shallow if path not in self._active]
        return errands + [Errand(path, True, True) for path in self._listings.share()]


def _is_followed_file(node: Node) -> bool:
    return not node.is_folder and not node.dismissed


def _is_folder(node: Node) -> bool:
    return node.is_folder
