"""A stand-in for the collector: it reads whatever a follower sights, and keeps the cursors."""

import time
from collections import defaultdict
from contextlib import suppress

from monitor.model.files import CheckpointSeen, Cursor, FileGone, FileSeen, FileSkipped
from monitor.sources.errors import Blocked, Vanished
from monitor.sources.follower import Follower
from monitor.sources.settings import FollowSettings
from tests.support.daemon import PATIENCE


class Reader:
    def __init__(self, *paths, limit=4096, **settings):
        self._make = lambda: Follower([str(path) for path in paths], FollowSettings(**settings))
        self._limit = limit
        self.follower = self._make()
        self.cursors = {}
        self.launches = defaultdict(lambda: [b""])
        """For each log, its bytes; an overwrite begins a new item, a rotation does not."""
        self.seen = {}
        self.gone = []
        self.skipped = {}
        self.checkpoints = {}
        self.statuses = defaultdict(list)

    def restart(self):
        self.follower.stop()
        self.follower = self._make()
        self.follower.remember(self.cursors)

    def survey(self, at_rest=False):
        self._handle(self.follower.survey(at_rest=at_rest))
        return self

    def until(self, condition, seconds=PATIENCE):
        """Reads what a started follower reports by itself, until the condition holds."""
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, (dict(self.launches), self.checkpoints)
            self._handle(self.follower.take())
            time.sleep(0.002)

    def until_read(self, path, data):
        self.until(lambda: self.text(path) == data)

    def text(self, path):
        return b"".join(self.launches.get(str(path), ()))

    def names(self, folder):
        return sorted(path.removeprefix(f"{folder}/") for path in self.seen)

    def status(self, name):
        return self.statuses[name][-1] if self.statuses[name] else None

    def _handle(self, sightings):
        for sighting in sightings:
            match sighting:
                case FileSeen():
                    with suppress(Blocked, Vanished):
                        self._read(sighting.path)
                        self.seen[sighting.path] = sighting
                case FileGone():
                    self.gone.append(sighting.path)
                case FileSkipped(lifted=True):
                    self.skipped.pop(sighting.path, None)
                case FileSkipped():
                    self.skipped[sighting.path] = sighting
                case CheckpointSeen(checkpoint=checkpoint):
                    self.checkpoints[checkpoint.name] = checkpoint
                    if self.status(checkpoint.name) != checkpoint.status:
                        self.statuses[checkpoint.name].append(checkpoint.status)

    def _read(self, path):
        if path not in self.cursors:
            self.follower.head(path)
        more = True
        while more:
            chunk = self.follower.read(path, self.cursors.get(path, Cursor()), self._limit)
            assert len(chunk.data) <= self._limit
            if chunk.rewound and not chunk.rotated:
                self.launches[path].append(b"")
            self.launches[path][-1] += chunk.data
            self.cursors[path], more = chunk.cursor, chunk.more


def write(path, data=b"step 1\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def lines(first, last):
    return b"".join(b"step %d loss %d\n" % (n, n * 7919 % 1000) for n in range(first, last + 1))
