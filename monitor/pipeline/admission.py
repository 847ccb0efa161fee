"""From a sighting to something that can be read: what is it, is it ours, what do we know of it."""

import time
from itertools import islice

from monitor.formats import HEAD_BYTES, Unrecognised, sniff
from monitor.model.files import CheckpointSeen, FileKind, FileSeen
from monitor.model.stored import Place, Source
from monitor.pipeline.backlog import Item
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.roster import Roster
from monitor.pipeline.skips import Skips
from monitor.pipeline.tenure import Tenure
from monitor.settings import Settings
from monitor.sources.errors import Blocked, Unreadable, Vanished
from monitor.sources.follower import Follower
from monitor.store import recall
from monitor.store.database import Database
from monitor.tracking import layout
from monitor.tracking.grouping import Sort

AT_ONCE = 50
"""So many are looked at before the files already followed get their turn again."""
SETTLED_SECONDS = 60.0
"""A small file untouched for this long is taken to be all there, and judged as it is."""


class Admission:
    def __init__(
        self,
        database: Database,
        follower: Follower,
        settings: Settings,
        tenure: Tenure,
        roster: Roster,
        skips: Skips,
        *,
        at_rest: bool,
    ) -> None:
        self._database, self._follower, self._settings = database, follower, settings
        self._tenure, self._roster, self._skips, self._at_rest = tenure, roster, skips, at_rest
        self._waiting: dict[str, FileSeen | CheckpointSeen] = {}
        self._undecided: dict[str, FileSeen] = {}
        self._unclaimed: dict[str, tuple[Item, Place]] = {}
        self._visited: set[Place] = set()
        self._claim_due = False

    def __bool__(self) -> bool:
        return bool(self._waiting) or self._claim_due

    def add(self, path: str, seen: FileSeen | CheckpointSeen) -> None:
        if path not in self._unclaimed:
            self._waiting[path] = seen
            return
        item, place = self._unclaimed[path]
        if isinstance(seen, CheckpointSeen):
            self._unclaimed[path] = (seen, place)
        elif isinstance(item, FollowedFile):
            item.seen = seen

    def discard(self, path: str) -> None:
        for held in (self._waiting, self._undecided, self._unclaimed):
            held.pop(path, None)

    def try_again(self) -> None:
        """Another collector may have died, and small files may have stopped growing."""
        self._claim_due |= bool(self._unclaimed)
        for path, seen in list(self._undecided.items()):
            if seen.size and self._is_settled(seen):
                self._waiting.setdefault(path, self._undecided.pop(path))

    def work(self) -> list[Item]:
        """Gives nothing until all that was sighted can be given together, and so put in order."""
        if self._waiting:
            self._look_at([self._waiting.pop(p) for p in list(islice(self._waiting, AT_ONCE))])
        return [] if self._waiting else self._claim()

    def load(self, place: Place) -> None:
        if place not in self._roster.places:
            with self._database.read() as connection:
                self._remember(self._roster.load(connection, place))

    def _remember(self, sources: list[Source]) -> None:
        streams = (source for source in sources if source.kind is not FileKind.DOCUMENT)
        self._follower.remember({source.path: source.cursor for source in streams})

    def _recall_neighbours(self, seen: FileSeen) -> None:
        """So that the follower knows a log that was renamed while we were down."""
        home = self._roster.home(seen.path, layout.job_folder(seen.path, seen.root, None))
        if home not in self._visited:
            self._visited.add(home)
            with self._database.read() as connection:
                self._remember(recall.sources(connection, home))

    def _look_at(self, sightings: list[FileSeen | CheckpointSeen]) -> None:
        self._claim_due = True
        for seen in sightings:
            if isinstance(seen, CheckpointSeen):
                path = seen.checkpoint.path or seen.root
                folder = layout.job_folder(path, seen.root, None)
                self._roster.grouping.expect(folder, Sort.STATE)
                self._unclaimed[path] = (seen, self._roster.home(path, folder))
            elif (file := self._identify(seen)) is not None:
                self._roster.expect(file)
                home = self._roster.home(file.path, file.folder)
                with self._database.read() as connection:
                    known = recall.place_of(connection, home.volume, file.path)
                self._unclaimed[file.path] = (file, known or home)

    def _identify(self, seen: FileSeen) -> FollowedFile | None:
        self._undecided.pop(seen.path, None)
        self._recall_neighbours(seen)
        patterns = self._settings.pattern
        try:
            head = self._follower.head(seen.path)
        except (Blocked, Vanished):
            return None
        except Unreadable as error:
            self._skips.add(seen.path, str(error), trouble=True)
            return None
        whole = len(head) < HEAD_BYTES and (self._at_rest or self._is_settled(seen))
        try:
            kind = sniff(seen.path, head, whole=whole, patterns=patterns)
        except Exception as error:
            self._skips.add(seen.path, f"internal error: {error!r}", trouble=True)
            return None
        if isinstance(kind, FileKind):
            self._skips.remove(seen.path)
            return FollowedFile(seen, kind, patterns)
        if isinstance(kind, Unrecognised) and (head or self._at_rest):
            self._skips.add(seen.path, kind.reason, trouble=seen.named)
            self._follower.dismiss(seen.path)
        else:
            self._undecided[seen.path] = seen
        return None

    def _claim(self) -> list[Item]:
        self._claim_due = False
        of_logs = {
            place
            for item, place in self._unclaimed.values()
            if isinstance(item, FollowedFile) and item.kind is FileKind.LOG
        }
        of_others = {place for _, place in self._unclaimed.values()} - of_logs
        ours = self._tenure.claim(of_logs, of_others)
        for place in sorted(ours, key=lambda place: place.folder):
            self.load(place)
        paths = [path for path, (_, place) in self._unclaimed.items() if place in ours]
        items = [self._unclaimed.pop(path)[0] for path in paths]
        for item in items:
            if isinstance(item, FollowedFile):
                item.adopt(self._roster.sources.get(item.path))
        return items

    def _is_settled(self, seen: FileSeen) -> bool:
        return time.time() - seen.modified > SETTLED_SECONDS
