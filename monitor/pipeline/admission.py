"""Finds out what kind of file each sighting is, and whether this collector may read it."""

import time
from collections.abc import Callable, Collection
from itertools import islice

from monitor.formats.sniffing import HEAD_BYTES, Unrecognised, sniff, sniff_end
from monitor.grouping import layout
from monitor.model.files import CheckpointSeen, FileKind, FileSeen
from monitor.model.stored import Place, Source
from monitor.pipeline.backlog import Item
from monitor.pipeline.claims import Claims
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.placement import Placement
from monitor.pipeline.reader import AT_REST_SECONDS
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.skips import Skips
from monitor.pipeline.state_files import is_state_file
from monitor.settings import Settings
from monitor.sources.errors import Blocked, Unreadable, Vanished
from monitor.sources.follower import Follower
from monitor.store.engine.database import Database
from monitor.store.runs import recall

AT_ONCE = 50
"""This many new files are looked at before the known files get their turn again."""
SETTLED_SECONDS = 60.0
"""A small file untouched for this long is taken to be all there, and judged as it is."""
SECOND_LOOK_SECONDS = 5.0
"""A big file that is no log so far, but keeps growing, is looked at again this often."""


class Admission:
    def __init__(
        self,
        database: Database,
        follower: Follower,
        settings: Settings,
        ownership: Ownership,
        registry: RunRegistry,
        placement: Placement,
        skips: Skips,
        follow_moves: Callable[[list[FollowedFile]], None],
        *,
        at_rest: bool,
    ) -> None:
        self._database, self._follower, self._settings = database, follower, settings
        self._registry, self._placement = registry, placement
        self._skips, self._follow_moves, self._at_rest = skips, follow_moves, at_rest
        self.claims = Claims(database, ownership, registry, skips, self._remember)
        self._waiting: dict[str, FileSeen | CheckpointSeen] = {}
        self._identified: dict[str, FollowedFile] = {}
        self._undecided: dict[str, FileSeen] = {}
        self._refused_at: dict[str, float] = {}
        self._grown_since_refused: dict[str, FileSeen] = {}
        self._visited: set[Place] = set()
        self._kinds: dict[str, FileKind] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting or self._identified) or self.claims.is_due

    def learn_from(self, earlier: "Admission") -> None:
        """What the files are does not depend on the store, so need not be found out again."""
        self._visited, self._kinds = earlier._visited, earlier._kinds

    def add(self, path: str, seen: FileSeen | CheckpointSeen) -> None:
        if isinstance(seen, FileSeen) and self._was_just_refused(path):
            self._grown_since_refused[path] = seen
        elif not self.claims.refresh(path, seen):
            self._waiting[path] = seen

    def discard(self, path: str) -> None:
        refused = (self._refused_at, self._grown_since_refused)
        for held in (self._waiting, self._identified, self._undecided, self._kinds, *refused):
            held.pop(path, None)
        self.claims.discard(path)

    def try_again(self) -> None:
        """Another collector may have died, and small files may have stopped growing."""
        self.claims.try_again()
        for path, seen in list(self._undecided.items()):
            if seen.size and self._is_settled(seen):
                self._waiting.setdefault(path, self._undecided.pop(path))
        for path in list(self._grown_since_refused):
            if not self._was_just_refused(path):
                self._waiting.setdefault(path, self._grown_since_refused.pop(path))

    def __len__(self) -> int:
        return len(self._waiting) + len(self._identified)

    def waiting_files(self) -> list[FileSeen]:
        return [seen for seen in self._waiting.values() if isinstance(seen, FileSeen)]

    def work(self) -> list[Item]:
        """Nothing is read until all that was sighted has been given, and so put in order."""
        if self._waiting:
            self._look_at([self._waiting.pop(p) for p in list(islice(self._waiting, AT_ONCE))])
        return [] if self._waiting else self._admit(list(self._identified))

    def admit_now(self, paths: Collection[str]) -> list[Item]:
        """These go ahead of all others that wait."""
        waiting = [self._waiting.pop(path) for path in sorted(paths) if path in self._waiting]
        self._look_at(waiting)
        return self._admit(paths) if waiting or self._identified.keys() & paths else []

    def _admit(self, paths: Collection[str]) -> list[Item]:
        files = [self._identified.pop(path) for path in paths if path in self._identified]
        self._follow_moves(files)
        for start in range(0, len(files), AT_ONCE):
            self.claims.add_files(files[start : start + AT_ONCE])
        items = self.claims.take()
        if self._at_rest and not self.claims.is_due:
            self.claims.give_up()
        return items

    def _remember(self, sources: list[Source]) -> None:
        streams = (source for source in sources if source.kind is not FileKind.DOCUMENT)
        self._follower.remember({source.path: source.cursor for source in streams})

    def _recall_neighbours(self, files: list[FileSeen]) -> None:
        """The stored cursors let the follower know a log that was renamed while we were down."""
        homes = {
            self._registry.home(f.path, layout.job_folder(f.path, f.root, None)) for f in files
        }
        if new := homes - self._visited:
            with self._database.read() as connection:
                self._remember(recall.sources(connection, *new))
            self._visited |= new

    def _look_at(self, sightings: list[FileSeen | CheckpointSeen]) -> None:
        self._recall_neighbours([seen for seen in sightings if isinstance(seen, FileSeen)])
        for seen in sightings:
            if isinstance(seen, CheckpointSeen):
                path = seen.checkpoint.path or seen.root
                folder = self._placement.expect_checkpoint(seen)
                self.claims.add_checkpoint(path, seen, self._registry.home(path, folder))
            elif (file := self._identify(seen)) is not None:
                self._placement.expect(file)
                self._identified[file.path] = file

    def _identify(self, seen: FileSeen) -> FollowedFile | None:
        self._undecided.pop(seen.path, None)
        patterns = self._settings.pattern
        if seen.path in self._kinds:
            return FollowedFile(seen, self._kinds[seen.path], patterns)
        try:
            head = self._follower.head(seen.path)
            if is_state_file(seen.path, head):
                return FollowedFile(seen, FileKind.DOCUMENT, patterns)
            is_big = len(head) >= HEAD_BYTES
            whole = not is_big and (self._at_rest or self._is_settled(seen))
            kind = sniff(seen.path, head, whole=whole, patterns=patterns)
            if is_big and isinstance(kind, Unrecognised) and kind.may_change:
                kind = sniff_end(self._follower.end(seen.path), patterns) or kind
        except (Blocked, Vanished):
            return None
        except Unreadable as error:
            self._skips.add(seen.path, str(error), trouble=True)
            return None
        except Exception as error:
            self._skips.add(seen.path, f"internal error: {error!r}", trouble=True)
            return None
        if isinstance(kind, FileKind):
            self._skips.remove(seen.path)
            self._kinds[seen.path] = kind
            return FollowedFile(seen, kind, patterns, has_bar=b"it/s" in head or b"s/it" in head)
        if isinstance(kind, Unrecognised) and (head or self._at_rest):
            self._skips.add(seen.path, kind.reason, trouble=seen.named)
            if not kind.may_change or time.time() - seen.modified > AT_REST_SECONDS:
                self._follower.dismiss(seen.path)
            elif is_big:
                self._refused_at[seen.path] = time.time()
        else:
            self._undecided[seen.path] = seen
        return None

    def _was_just_refused(self, path: str) -> bool:
        return time.time() - self._refused_at.get(path, 0.0) < SECOND_LOOK_SECONDS

    def _is_settled(self, seen: FileSeen) -> bool:
        return time.time() - seen.modified > SETTLED_SECONDS
