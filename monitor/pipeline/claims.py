"""Files and checkpoints that wait until their job folder is this collector's to read."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from monitor.grouping import owners
from monitor.grouping.job import Artifact, ArtifactKind
from monitor.model.files import CheckpointSeen, FileKind, FileSeen
from monitor.model.stored import Place, Source
from monitor.pipeline.backlog import Item
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.skips import Skips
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
    doubt_at: float = field(default_factory=lambda: time.monotonic() + UNREAD_SECONDS)

    @property
    def is_log(self) -> bool:
        return isinstance(self.item, FollowedFile) and self.item.kind is FileKind.LOG


class Claims:
    def __init__(
        self,
        database: Database,
        ownership: Ownership,
        registry: RunRegistry,
        skips: Skips,
        on_load: Callable[[list[Source]], None],
    ) -> None:
        self._database, self._ownership, self._registry, self._skips = (
            database,
            ownership,
            registry,
            skips,
        )
        self._on_load = on_load
        self._claims: dict[str, _Claim] = {}
        self._without_files: set[Place] = set()
        self.is_due = False
        self.inherited: set[int] = set()
        """The runs that another collector had read up to date until we took them over."""

    def __len__(self) -> int:
        return len(self._claims)

    def add_files(self, files: list[FollowedFile]) -> None:
        stored = self._stored(files)
        for file in files:
            place = stored.get(file.path) or self._home(file)
            self._claims[file.path] = _Claim(file, place, file.seen.size)
            self.is_due = True

    def add_checkpoint(self, path: str, seen: CheckpointSeen, home: Place) -> None:
        self._claims[path] = _Claim(seen, home)
        self.is_due = True

    def add_places(self, places: Iterable[Place]) -> None:
        """Has the runs of these places loaded, even if none of their files is left."""
        self._without_files.update(set(places) - self._registry.places)
        self.try_again()

    def refresh(self, path: str, seen: FileSeen | CheckpointSeen) -> bool:
        """Takes a newer sighting of a path that waits here. Returns False for any other path."""
        claim = self._claims.get(path)
        if claim is not None:
            if isinstance(seen, CheckpointSeen):
                claim.item = seen
            elif isinstance(claim.item, FollowedFile):
                claim.item.seen = seen
        return claim is not None

    def discard(self, path: str) -> None:
        self._claims.pop(path, None)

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
        self._load(ours)
        self._without_files -= ours
        self._follow_their_runs([c for c in self._claims.values() if c.place in ours])
        paths = [path for path, claim in self._claims.items() if claim.place in ours]
        won = [self._claims.pop(path) for path in paths]
        for claim in won:
            if isinstance(claim.item, FollowedFile):
                claim.item.go_on_from(self._registry.sources.get(claim.item.path))
        self._note_inherited(won)
        self._note_refused()
        self.is_due = bool(ours and (self._claims or self._without_files))
        return [claim.item for claim in won]

    def _home(self, file: FollowedFile) -> Place:
        return self._registry.home(file.path, file.folder)

    def _stored(self, files: list[FollowedFile]) -> dict[str, Place]:
        paths: dict[str, list[str]] = {}
        for file in files:
            paths.setdefault(self._home(file).volume, []).append(file.path)
        found: dict[str, Place] = {}
        for volume, on_volume in paths.items():
            with self._database.read() as connection:
                found |= recall.places_of(connection, volume, on_volume)
        return found

    def _is_output(self, place: Place) -> bool:
        checkpoint = Artifact(place.folder, ArtifactKind.STATE)
        return owners.owner_of_artifact(self._registry.jobs, checkpoint) is not None

    def _load(self, places: set[Place]) -> None:
        if new := places - self._registry.places:
            with self._database.read() as connection:
                self._on_load(self._registry.load(connection, *new))

    def _follow_their_runs(self, claims: list[_Claim]) -> None:
        """While a file waited, its last reader may have found it a run in another folder."""
        files = [
            claim.item
            for claim in claims
            if claim.was_refused
            and isinstance(claim.item, FollowedFile)
            and claim.item.path not in self._registry.sources
        ]
        for path, place in self._stored(files).items():
            self._claims[path].place = place

    def _note_inherited(self, won: list[_Claim]) -> None:
        current: set[int] = set()
        behind: set[int] = set()
        for claim in won:
            if isinstance(file := claim.item, FollowedFile) and file.run_id is not None:
                was_read = claim.was_refused and file.cursor.offset >= claim.first_size
                if file.kind is not FileKind.DOCUMENT:
                    (current if was_read else behind).add(file.run_id)
        self.inherited = current - behind

    def _note_refused(self) -> None:
        now, doubtful = time.monotonic(), []
        for claim in self._claims.values():
            claim.was_refused = True
            if claim.doubt_at <= now and claim.is_log and isinstance(claim.item, FollowedFile):
                claim.doubt_at = math.inf
                doubtful.append(claim.item)
        stored = self._stored(doubtful)
        for file in doubtful:
            if file.path not in stored:
                reason = "not read yet: another collector holds its folder, and may not watch it"
                self._skips.add(file.path, reason, trouble=True)
