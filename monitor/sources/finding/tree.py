"""The files and folders that are being followed, within the limit on their number."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from monitor.model.files import FileSkipped
from monitor.model.paths import is_within, lineage
from monitor.model.run import Checkpoint
from monitor.sources.checkpoints.inspector import Inspector
from monitor.sources.checkpoints.layouts import Layout
from monitor.sources.finding.listing import Child, Listing, Role, is_doubtful, modified_time

_CROWD = 1_000


class Stamp(NamedTuple):
    """What `stat` says. While it is the same, so is the file."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    device: int

    def is_same_file(self, other: "Stamp | None") -> bool:
        return other is not None and (self.inode, self.device) == (other.inode, other.device)


class Node(Struct, eq=False):
    path: str
    child: Child
    """What its folder's listing made of it."""
    crowd: int = 1
    """The number of its siblings, times that of its folder's, and so on: large in a data set."""
    stamp: Stamp | None = None
    """None until it is first seen."""
    due: bool = False
    """To be reported at the next look, changed or not."""
    dismissed: bool = False
    moved_from: str | None = None
    trouble: str | None = None
    layout: Layout | None = None
    inspector: Inspector | None = None
    checkpoint: Checkpoint | None = None
    children: tuple[str, ...] = ()
    entry_count: int = 0
    entries_digest: int | None = None
    skips: frozenset[FileSkipped] = frozenset()
    rest_until: float = 0.0
    """A look that was costly is not repeated before this monotonic time."""

    @property
    def is_folder(self) -> bool:
        return self.child.role is Role.FOLDER

    @property
    def log(self) -> str | None:
        """The log whose bytes are in this file."""
        own = self.path if self.child.role is Role.LOG else None
        return self.child.log or self.moved_from or own


class Tree:
    def __init__(self, max_files: int) -> None:
        self._max_files = max_files
        self._began = time.time()
        self._lock = threading.Lock()
        self._nodes: dict[str, Node] = {}
        self._counts: Counter[bool] = Counter()
        self._owners: dict[tuple[int, int], str] = {}
        self.get = self._nodes.get

    def nodes(self, wanted: Callable[[Node], bool]) -> list[Node]:
        with self._lock:
            return list(filter(wanted, self._nodes.values()))

    def within(self, path: str) -> list[Node]:
        return self.nodes(lambda node: is_within(node.path, path) or node.log == path)

    def device_of(self, path: str) -> int | None:
        known = (node.stamp for node in map(self.get, lineage(path)) if node)
        return next((stamp.device for stamp in known if stamp), None)

    def plant(self, folder: str) -> Node:
        """A folder that no listing leads to."""
        with self._lock:
            return self._nodes.get(folder) or self._add(Node(folder, Child(Role.FOLDER, folder)))

    def claim_inode(self, node: Node, stamp: Stamp) -> Node | None:
        """The log that is this same file under another name, if one was there first."""
        key = (stamp.device, stamp.inode)
        owner = self.get(self._owners.get(key, node.path))
        if owner and owner is not node and stamp.is_same_file(owner.stamp):
            return owner
        with self._lock:
            # A log that rsync keeps replacing leaves a stale claim behind each time.
            if len(self._owners) > 2 * len(self._nodes):
                self._owners = {k: path for k, path in self._owners.items() if self._is_at(k, path)}
            self._owners[key] = node.path
        return None

    def _is_at(self, key: tuple[int, int], path: str) -> bool:
        node = self.get(path)
        return bool(node and node.stamp and (node.stamp.device, node.stamp.inode) == key)

    def remove(self, node: Node) -> None:
        with self._lock:
            if self._nodes.get(node.path) is node:
                del self._nodes[node.path]
                self._counts[node.is_folder] -= 1

    def adopt(self, folder: Node, listing: Listing) -> list[str]:
        """Takes in a folder's children. Returns those that are new, or are now something else."""
        kinds = Counter(child.role is Role.FOLDER for child in listing.children.values())
        fresh, refused = [], []
        with self._lock:
            for path, child in listing.children.items():
                node, is_folder = self._nodes.get(path), child.role is Role.FOLDER
                if node is None:
                    node = Node(path, child, folder.crowd * kinds[is_folder])
                    if not self._has_room(node, 1 / 2):
                        refused.append(node)
                        continue
                    fresh.append(self._add(node).path)
                elif node.is_folder != is_folder:
                    fresh.append(path)  # Its own look finds that out, and has us list again.
                elif node.child != child:
                    node.due = node.due or node.child.role is not child.role
                    node.child = child
                    fresh.append(path)
        new = self._made_since_the_start(folder, refused)
        with self._lock:
            fresh += [self._add(node).path for node in new if self._has_room(node, 3 / 4)]
            folder.children = tuple(path for path in listing.children if path in self._nodes)
        if len(folder.children) < len(listing.children):
            limit = f"past the limit of {self._max_files:,} (max_files)"
            listing.limits.append(f"some entries are not read: {limit}")
            folder.entries_digest = None
        return fresh

    def _made_since_the_start(self, folder: Node, nodes: list[Node]) -> list[Node]:
        if not nodes or modified_time(folder.path) < self._began:
            return []
        return [node for node in nodes if modified_time(node.path) >= self._began]

    def _has_room(self, node: Node, share_for_data: float) -> bool:
        """What may be a data set gets only a share of the room, so that later logs still fit."""
        room = self._max_files * (share_for_data if _is_in_a_crowd(node) else 1)
        return node.child.named or self._counts[node.is_folder] < room

    def _add(self, node: Node) -> Node:
        self._nodes[node.path] = node
        self._counts[node.is_folder] += 1
        return node


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(
        status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_dev
    )


def _is_in_a_crowd(node: Node) -> bool:
    return node.crowd > _CROWD and is_doubtful(node.path, node.child)
