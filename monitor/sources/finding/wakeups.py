"""Turn watchdog's inotify events into hints. They only make us look sooner than the sweep would.

Watches are set folder by folder. A recursive observer would spend the user's watches on data sets
and virtual environments, miss linked folders, and need a thread for every watched path.
"""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import TYPE_CHECKING

from monitor.sources.errors import ABSENT, cause_of
from monitor.sources.finding.agenda import Agenda
from monitor.sources.finding.targets import Targets
from monitor.sources.finding.tree import Tree

if TYPE_CHECKING:
    from watchdog.observers.inotify_c import CallbackId, InotifyEvent, InotifyFD, WatchDescriptor

logger = logging.getLogger(__name__)

_CHECKPOINT_WRITE_SECONDS = 0.25
_GATHER_SECONDS_AN_EVENT, _LONGEST_GATHER = 0.002, 0.04
"""Waking three threads costs more than an event, so those that come close together share it."""


class Wakeups:
    def __init__(self, tree: Tree, targets: Targets, agenda: Agenda) -> None:
        self._tree = tree
        self._targets = targets
        self._agenda = agenda
        self._inotify: InotifyFD | None = None
        # Setting a watch can hang like any other call on a path, so it has a thread to itself.
        self._requests: SimpleQueue[tuple[str, bool] | None] = SimpleQueue()
        self._watches: dict[str, tuple[WatchDescriptor, CallbackId]] = {}
        self._ids = count()
        self._warned = False

    def start(self) -> None:
        if sys.platform != "linux":
            return
        from watchdog.observers.inotify_c import InotifyFD

        try:
            inotify = InotifyFD()
        except OSError as error:
            self._warn(error)
            return
        self._inotify = inotify
        for name, work in (("watches", self._serve), ("events", self._listen)):
            threading.Thread(target=work, args=[inotify], name=name, daemon=True).start()
        for node in self._tree.nodes(lambda node: node.is_folder or node.child.linked):
            self.watch(node.path)

    def stop(self) -> None:
        self._inotify = None
        self._requests.put(None)

    def watch(self, path: str) -> None:
        if self._inotify:
            self._requests.put((path, True))

    def unwatch(self, path: str) -> None:
        if self._inotify:
            self._requests.put((path, False))

    def _serve(self, inotify: "InotifyFD") -> None:
        for path, wanted in iter(self._requests.get, None):
            if old := self._watches.pop(path, None):
                with suppress(OSError):
                    inotify.remove_callbacks([old])
            if wanted and self._inotify and self._tree.get(path):
                self._add(inotify, path)
        inotify.close()

    def _listen(self, inotify: "InotifyFD") -> None:
        while self._inotify:
            for event in (events := inotify.read_events()):
                inotify.handle_event(event)
            time.sleep(min(len(events) * _GATHER_SECONDS_AN_EVENT, _LONGEST_GATHER))

    def _add(self, inotify: "InotifyFD", path: str) -> None:
        from watchdog.observers.inotify_c import CallbackId, InotifyConstants, Mask

        flags = InotifyConstants
        writes = flags.IN_MODIFY | flags.IN_ATTRIB | flags.IN_CLOSE_WRITE
        names = flags.IN_CREATE | flags.IN_DELETE | flags.IN_MOVE
        mask = Mask(writes | names | flags.IN_DELETE_SELF | flags.IN_MOVE_SELF)
        number = CallbackId(next(self._ids))
        listener = _Listener(path, self)
        try:
            watch = inotify.add_callback(os.fsencode(path), mask, listener, number)
        except OSError as error:
            if error.errno not in ABSENT:
                self._warn(error)
        else:
            self._watches[path] = (watch, number)
            self.catch_up(path)

    def catch_up(self, path: str) -> None:
        """For what happened while nobody listened."""
        if node := self._tree.get(path):
            self._agenda.follow((path, *node.children))

    def heard(self, watched: str, event: "InotifyEvent") -> None:
        if not event.name:
            self._agenda.hint(watched)
            return
        path = os.path.join(watched, os.fsdecode(event.name))
        is_write = event.is_modify or event.is_attrib
        node, folder = self._tree.get(path), self._tree.get(watched)
        if folder and folder.checkpoint:
            self._hint_checkpoint(watched, mid_write=is_write)
        elif not is_write and not event.is_close_write:
            self._agenda.hint(watched, deep=True)
        if node and node.checkpoint:
            self._hint_checkpoint(path, mid_write=is_write)
        elif (node or self._targets.is_anchor(path)) and not event.is_close_write:
            self._agenda.hint(path)

    def _hint_checkpoint(self, path: str, *, mid_write: bool) -> None:
        self._agenda.later(path, _CHECKPOINT_WRITE_SECONDS if mid_write else 0)

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "No file-system events (%s), so some changes are seen only by the sweep."
                " To have them back, raise fs.inotify.max_user_watches and max_user_instances.",
                cause_of(error),
            )


class _Listener:
    """watchdog's `WatchCallback` for one path."""

    def __init__(self, path: str, wakeups: Wakeups) -> None:
        self._path = path
        self._wakeups = wakeups

    def on_event(self, event: "InotifyEvent") -> None:
        self._wakeups.heard(self._path, event)

    def on_watch_deleted(self, wd: "WatchDescriptor") -> None:
        """The folder is gone, but another may already have its name and even its inode."""
        self._wakeups.watch(self._path)

    def on_queue_overflow(self) -> None:
        self._wakeups.catch_up(self._path)

    def on_events_lost(self) -> None:
        """Follows `on_queue_overflow`, which has done what is needed."""
