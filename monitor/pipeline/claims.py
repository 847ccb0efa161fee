"""Files and checkpoints that wait until their job folder is this collector's to read."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from monitor.grouping import layout, owners
from monitor.grouping.job import Artifact, ArtifactKind
from monitor.model.files import CheckpointSeen, FileKind, FileSeen
from monitor.model.stored import Place, Source
from monitor.pipeline.backlog import Item
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.skips import Skips
from monitor.sources.follower import Follower
from monitor.store.engine.database import Database
from monitor.store.runs import recall

UNREAD_SECONDS = 120.0
"""If a folder's holder has not read a log in this time, it does not watch that log."""


@dataclass
class _Claim:
    item: Item
    place: Place
    first_size: int = 0
    was_refused: bool = False
    warn_at: float = field(default_factory=lambda: time.monotonic() + UNREAD_SECONDS)

    @property
    def file(self) -> FollowedFile | None:
        return self.item if isinstance(self.item, FollowedFile) else None

    @property
    def is_log(self) -> bool:
        return self.file is not None and self.file.kind is FileKind.LOG


class Claims:
    def __init__(
        self,
        database: Database,
        ownership: Ownership,
        registry: RunRegistry,
        skips: Skips,
        follower: Follower,
    ) -> None:
        self._database, self._ownership, self._registry = database, ownership, registry
        self._skips, self._follower = skips, follower
        self._claims: dict[str, _Claim] = {}
        self._without_files: set[Place] = set()
        self.recalled: set[Place] = set()
        self.stored_logs: set[str] = set()
        """Paths that have been read as a run's log before."""
        self.is_due = False
        self.inherited: set[int] = set()
        """The runs that another collector had read up to date until we took them over."""

    def __len__(self) -> int:
        return len(self._claims)

    def recall_cursors(self, files: list[FileSeen]) -> None:
        """The stored cursors let the follower know a log that was renamed while we were down."""
        home = self._registry.home
        homes = {home(file.path, layout.job_folder(file.path, file.root, None)) for file in files}
        if new := homes - self.recalled:
            with self._database.read() as connection:
                self._remember(recall.sources(connection, *new))
            self.recalled |= new

    def add_files(self, files: list[FollowedFile]) -> None:
        stored = self._stored(files)
        for file in files:
            place = stored.get(file.path) or self._registry.home(file.path, file.folder)
            self._claims[file.path] = _Claim(file, place, file.seen.size)
            self.is_due = True

    def add_checkpoint(self, seen: CheckpointSeen, folder: str) -> None:
        path = seen.checkpoint.path or seen.root
        self._claims[path] = _Claim(seen, self._registry.home(path, folder))
        self.is_due = True

    def add_places(self, places: Iterable[Place]) -> None:
        """Has the runs of these places loaded, even if none of their files is left."""
        self._without_files.update(set(places) - self._registry.places)
        self.try_again()

    def refresh(self, path: str, seen: FileSeen | CheckpointSeen) -> bool:
        """Takes a newer sighting of a path that waits here. Returns False for any other path."""
        claim = self._claims.get(path)
        if claim and isinstance(seen, CheckpointSeen):
            claim.item = seen
        elif claim and claim.file and isinstance(seen, FileSeen):
            claim.file.seen = seen
        return claim is not None

    def discard(self, path: str) -> None:
        self._claims.pop(path, None)
        self.stored_logs.discard(path)

    def try_again(self) -> None:
        self.is_due |= bool(self._claims or self._without_files)

    def give_up(self) -> None:
        for path in self._claims:
            self._skips.add(path, "another collector holds its job folder", trouble=True)

    def take(self) -> list[Item]:
        """Returns what has become ours, once the stored runs of its folder are loaded."""
        of_logs = {claim.place for claim in self._claims.values() if claim.is_log}
        wanted = {claim.place for claim in self._claims.values()} | self._without_files
        ours = self._ownership.claim(of_logs, wanted - of_logs, self._is_output)
        if new := ours - self._registry.places:
            with self._database.read() as connection:
                self._remember(self._registry.load(connection, *new))
        self._without_files -= ours
        self._follow_their_runs([c for c in self._claims.values() if c.place in ours])
        paths = [path for path, claim in self._claims.items() if claim.place in ours]
        won = [self._claims.pop(path) for path in paths]
        for file in filter(None, (claim.file for claim in won)):
            file.go_on_from(self._registry.sources.get(file.path))
        self._note_inherited(won)
        self._note_refused()
        self.is_due = bool(ours and (self._claims or self._without_files))
        return [claim.item for claim in won]

    def _remember(self, sources: list[Source]) -> None:
        streams = (source for source in sources if source.kind is not FileKind.DOCUMENT)
        self._follower.remember({source.path: source.cursor for source in streams})
        self.stored_logs.update(s.path for s in sources if s.kind is FileKind.LOG and s.run_id)

    def _stored(self, files: list[FollowedFile]) -> dict[str, Place]:
        if not (volumes := {f.path: self._registry.home(f.path, f.folder).volume for f in files}):
            return {}
        with self._database.read() as connection:
            return recall.places_of(connection, volumes)

    def _is_output(self, place: Place) -> bool:
        checkpoint = Artifact(place.folder, ArtifactKind.STATE)
        return owners.owner_of_artifact(self._registry.jobs, checkpoint) is not None

    def _follow_their_runs(self, claims: list[_Claim]) -> None:
        """While a file waited, its last reader may have found it a run in another folder."""
        refused = (claim.file for claim in claims if claim.was_refused)
        files = [file for file in refused if file and file.path not in self._registry.sources]
        for path, place in self._stored(files).items():
            self._claims[path].place = place

    def _note_inherited(self, won: list[_Claim]) -> None:
        current: set[int] = set()
        behind: set[int] = set()
        for claim in won:
            if (file := claim.file) and file.run_id is not None:
                was_read = claim.was_refused and file.cursor.offset >= claim.first_size
                if file.kind is not FileKind.DOCUMENT:
                    (current if was_read else behind).add(file.run_id)
        self.inherited = current - behind

    def _note_refused(self) -> None:
        now, overdue = time.monotonic(), []
        for claim in self._claims.values():
            claim.was_refused = True
            if claim.warn_at <= now and claim.is_log and claim.file:
                claim.warn_at = math.inf
                overdue.append(claim.file)
        stored = self._stored(overdue)
        for file in overdue:
            if file.path not in stored:
                reason = "not read yet: another collector holds its folder, and may not watch it"
                self._skips.add(file.path, reason, trouble=True)
