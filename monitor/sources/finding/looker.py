"""One look at one path: compare it with what is known, and report the difference."""

import os
import stat
import time

from msgspec.structs import replace

from monitor.model.files import CheckpointSeen, FileGone, FileSeen, FileSkipped
from monitor.model.run import CheckpointStatus
from monitor.sources.checkpoints.inspector import Inspector
from monitor.sources.checkpoints.layouts import Layout, layout_of
from monitor.sources.errors import ABSENT, PASSING, cause_of
from monitor.sources.finding.agenda import Agenda, Errand
from monitor.sources.finding.listing import Entries, Role, Sorter, list_entries
from monitor.sources.finding.news import News
from monitor.sources.finding.targets import Scope, Targets
from monitor.sources.finding.tree import Node, Stamp, Tree, stamp_of
from monitor.sources.finding.wakeups import Wakeups
from monitor.sources.hangs import RETRY_SECONDS, Hangs
from monitor.sources.paths import opened
from monitor.sources.reading.tail import Tail
from monitor.sources.settings import FollowSettings

_FILE_REST_SECONDS = 0.02
"""A log that grows by thousands of lines a second is read in batches."""
_ENTRY_REST_SECONDS = 0.0001
_PIECE_REST_SECONDS = 0.002
_COARSE_CLOCK_SECONDS = 2.0


class Looker:
    def __init__(
        self,
        settings: FollowSettings,
        targets: Targets,
        tree: Tree,
        agenda: Agenda,
        news: News,
        tail: Tail,
        hangs: Hangs,
        wakeups: Wakeups,
    ) -> None:
        self._settings = settings
        self._targets = targets
        self._tree = tree
        self._agenda = agenda
        self._news = news
        self._tail = tail
        self._hangs = hangs
        self._wakeups = wakeups
        self._sorter = Sorter(targets, tail.has_read)
        self.at_rest = False

    def look(self, errand: Errand) -> bool:
        """Whether anything had changed."""
        node = self._tree.get(errand.path)
        if node is None:
            return self._targets.is_anchor(errand.path) and self._look_for(errand)
        before = node.stamp
        try:
            status = os.stat(node.path)
            if before == stamp_of(status) and not (errand.deep or node.due):
                return False
            if stat.S_ISDIR(status.st_mode) != node.is_folder:
                self._drop(node)
            elif node.is_folder:
                self._look_at_folder(node, status, errand)
            else:
                self._look_at_file(node, status, deep=errand.deep)
        except OSError as error:
            self._fail(node, error)
        else:
            self._hangs.failing.discard(node.path)
        return node.stamp != before

    def _look_for(self, errand: Errand) -> bool:
        """An anchor that is not in the tree. A file is reached through its folder."""
        try:
            is_folder = stat.S_ISDIR(os.stat(errand.path).st_mode)
        except PermissionError:
            is_folder = False
        except OSError:
            return False
        folder = errand.path if is_folder else os.path.dirname(errand.path)
        self._agenda.follow([self._tree.plant(folder).path], swept=errand.swept)
        return False

    def _look_at_file(self, node: Node, status: os.stat_result, *, deep: bool) -> None:
        if not stat.S_ISREG(status.st_mode):
            node.stamp, node.due = stamp_of(status), False
            self._complain(node, "a pipe, socket or device, not a file", node.child.named)
            return
        if node.child.role is Role.CHECKPOINT:
            self._inspect(node, None)
            node.stamp, node.due = stamp_of(status), False
            return
        before = node.stamp
        if deep or node.trouble or before is None or before.size == status.st_size:
            # Opening shows whether we may read it, and gets past what NFS has cached.
            with opened(node.path) as (_, fresh):
                status = fresh
        stamp = stamp_of(status)
        if before == stamp and not node.due and not node.trouble:
            return
        if before and node.dismissed and stamp.inode == before.inode and stamp.size >= before.size:
            node.stamp = stamp
            return
        if node.child.role is Role.LOG:
            node.moved_from = self._tail.moved_from(node.path, stamp.inode)
        node.stamp, node.due, node.dismissed = stamp, False, False
        self._clear_complaint(node)
        node.rest_until = time.monotonic() + _FILE_REST_SECONDS
        if before is None and node.child.linked:
            self._wakeups.watch(node.path)
        twin = self._tree.claim_inode(node, stamp) if node.log == node.path else None
        if twin and status.st_nlink > 1 and not self._tail.has_read(node.path):
            node.dismissed = True
            self._news.tell(FileSkipped(node.path, f"the same as {twin.path}"))
            return
        self._sight(node, stamp)

    def _sight(self, node: Node, stamp: Stamp) -> None:
        log = node.log or node.path
        current = self._tree.get(log)
        if current and current.dismissed:
            return
        latest = (current and current.stamp) or stamp
        modified = max(stamp.modified_ns, latest.modified_ns) / 1e9
        self._news.tell(FileSeen(log, node.child.root, latest.size, modified, node.child.named))

    def _look_at_folder(self, node: Node, status: os.stat_result, errand: Errand) -> None:
        before, stamp = node.stamp, stamp_of(status)
        scope = self._targets.scope(node.path)
        if not (scope.patterns or scope.named):
            self._drop(node)  # The user no longer wants it watched.
            return
        entries = self._list(node, scope)
        if not stamp.is_same_file(before):
            node.entries_digest = None
            self._wakeups.watch(node.path)
            self._agenda.follow(node.children, swept=errand.swept)
        if stamp != before and abs(time.time() - status.st_mtime) < _COARSE_CLOCK_SECONDS:
            # A second change within one tick of the file system's clock leaves the same time.
            self._agenda.later(node.path, _COARSE_CLOCK_SECONDS)
        node.entry_count = entries.count
        node.rest_until = time.monotonic() + node.entry_count * _ENTRY_REST_SECONDS
        digest = entries.digest()
        if digest != node.entries_digest or node.due:
            node.entries_digest = digest
            node.layout = layout_of(os.path.basename(node.path), entries.names)
            self._adopt(node, entries, scope, errand)
        if node.layout and scope.root:
            self._inspect(node, node.layout)
        elif node.checkpoint:
            self._retire_checkpoint(node)
        node.stamp, node.due = stamp, False

    def _list(self, node: Node, scope: Scope) -> Entries:
        try:
            entries = list_entries(node.path)
        except PermissionError as error:
            if scope.patterns:
                self._complain(node, cause_of(error), True)
            # A file can be read by name in a folder that cannot be listed.
            return Entries(files=set(scope.named))
        self._clear_complaint(node)
        return entries

    def _adopt(self, node: Node, entries: Entries, scope: Scope, errand: Errand) -> None:
        listing = self._sorter.sort(node.path, entries, scope, in_checkpoint=bool(node.layout))
        left = [path for path in node.children if path not in listing.children]
        fresh = self._tree.adopt(node, listing)
        for child in filter(None, map(self._tree.get, left)):
            if os.path.basename(child.path) not in entries.names:
                fresh.append(child.path)
            elif not (child.is_folder and self._targets.is_anchor(child.path)):
                self._drop(child)
        if listing.limits:
            listing.skipped.append(FileSkipped(node.path, "; ".join(listing.limits), trouble=True))
        self._tell_skips(node, listing.skipped)
        self._agenda.follow(fresh, swept=errand.swept)

    def _tell_skips(self, folder: Node, skips: list[FileSkipped]) -> None:
        for skip in folder.skips.difference(skips):
            self._news.tell(replace(skip, lifted=True))
        for skip in skips:
            if skip not in folder.skips:
                self._news.tell(skip)
        if skips or folder.skips:  # Even an empty set takes 200 bytes.
            folder.skips = frozenset(skips)

    def _inspect(self, node: Node, layout: Layout | None) -> None:
        node.inspector = node.inspector or Inspector(node.path, self._settings.settle_seconds)
        checkpoint = node.inspector.inspect(layout, at_rest=self.at_rest)
        rest = node.inspector.piece_count * _PIECE_REST_SECONDS
        node.rest_until = time.monotonic() + rest
        if node.inspector.in_flux:
            self._agenda.later(
                node.path, max(self._settings.sweep_seconds, rest, node.inspector.lull)
            )
        if checkpoint != node.checkpoint or node.due:
            node.checkpoint = checkpoint
            self._news.tell(CheckpointSeen(checkpoint, node.child.root))

    def _retire_checkpoint(self, node: Node) -> None:
        last, inspector = node.checkpoint, node.inspector
        node.checkpoint = node.inspector = None
        if last and inspector and not inspector.is_superseded() and self._targets.covers(node.path):
            deleted = replace(last, status=CheckpointStatus.DELETED, problem=None)
            self._news.tell(CheckpointSeen(deleted, node.child.root))

    def _fail(self, node: Node, error: OSError) -> None:
        if error.errno in PASSING:
            self._hangs.failing.add(node.path)
            node.due = True
            self._agenda.later(node.path, RETRY_SECONDS)
        elif error.errno not in ABSENT:
            self._complain(node, cause_of(error), not node.dismissed)
            node.due = True
        elif os.path.exists(node.path):
            self._agenda.later(node.path, _FILE_REST_SECONDS)  # A piece went while we looked.
        else:
            self._drop(node)

    def _complain(self, node: Node, reason: str, is_trouble: bool) -> None:
        if node.trouble != reason:
            node.trouble = reason
            self._news.tell(FileSkipped(node.path, reason, is_trouble))

    def _clear_complaint(self, node: Node) -> None:
        if node.trouble:
            self._news.tell(FileSkipped(node.path, node.trouble, lifted=True))
        node.trouble = None

    def _drop(self, node: Node) -> None:
        self._tree.remove(node)
        self._wakeups.unwatch(node.path)
        self._hangs.failing.discard(node.path)
        for child in filter(None, map(self._tree.get, node.children)):
            self._drop(child)
        self._retire_checkpoint(node)
        self._tell_skips(node, [])
        self._clear_complaint(node)
        if node.log and node.stamp and not self._tail.is_anywhere(node.log):
            self._news.tell(FileGone(node.log))
        if parent := self._tree.get(os.path.dirname(node.path)):
            # The name may be back already, and then the listing alone would look the same.
            parent.entries_digest = None
            if node.stamp:
                self._agenda.follow([parent.path], deep=True)
