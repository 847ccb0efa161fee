"""Finds out what kind of file each sighting is, and whether this collector may read it."""

import time
from collections.abc import Callable, Collection
from itertools import islice

from monitor.formats.sniffing import HEAD_BYTES, Unrecognised, sniff, sniff_end
from monitor.model.files import CheckpointSeen, FileKind, FileSeen
from monitor.pipeline.backlog import Item
from monitor.pipeline.claims import Claims
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.placement import Placement
from monitor.pipeline.reader import AT_REST_SECONDS
from monitor.pipeline.skips import Skips
from monitor.pipeline.state_files import is_state_file
from monitor.settings import Settings
from monitor.sources.errors import Blocked, Unreadable, Vanished
from monitor.sources.follower import Follower

AT_ONCE = 50
"""This many new files are looked at before the known files get their turn again."""
SETTLED_SECONDS = 60.0
"""A small file untouched for this long is taken to be all there, and judged as it is."""
SECOND_LOOK_SECONDS = 5.0
"""A big file that is no log so far, but keeps growing, is looked at again this often."""


class Admission:
    def __init__(
        self,
        follower: Follower,
        settings: Settings,
        placement: Placement,
        claims: Claims,
        skips: Skips,
        follow_moves: Callable[[list[FollowedFile]], None],
        *,
        at_rest: bool,
    ) -> None:
        self._follower, self._patterns, self._placement = follower, settings.pattern, placement
        self._claims, self._skips = claims, skips
        self._follow_moves, self._at_rest = follow_moves, at_rest
        self._waiting: dict[str, FileSeen | CheckpointSeen] = {}
        self._identified: dict[str, FollowedFile] = {}
        self._put_off: dict[str, tuple[float, FileSeen]] = {}
        """Files that may yet prove to be logs, with the time at which to look at each again."""
        self._refused_until: dict[str, float] = {}
        self.kinds: dict[str, FileKind] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting or self._identified) or self._claims.is_due

    def add(self, path: str, seen: FileSeen | CheckpointSeen) -> None:
        if isinstance(seen, FileSeen) and time.time() < self._refused_until.get(path, 0.0):
            self._put_off[path] = self._refused_until[path], seen
        elif not self._claims.refresh(path, seen):
            self._waiting[path] = seen

    def discard(self, path: str) -> None:
        for held in (
            self._waiting,
            self._identified,
            self._put_off,
            self._refused_until,
            self.kinds,
        ):
            held.pop(path, None)
        self._claims.discard(path)

    def try_again(self) -> None:
        """Another collector may have died, and small files may have stopped growing."""
        self._claims.try_again()
        for path in [path for path, (due, _) in self._put_off.items() if due < time.time()]:
            self._waiting.setdefault(path, self._put_off.pop(path)[1])

    def __len__(self) -> int:
        return len(self._waiting) + len(self._identified)

    def waiting_files(self) -> list[FileSeen]:
        return [seen for seen in self._waiting.values() if isinstance(seen, FileSeen)]

    def work(self) -> list[Item]:
        """Returns nothing until all waiting files are identified, so they can be read in order."""
        if self._waiting:
            self._look_at([self._waiting.pop(p) for p in list(islice(self._waiting, AT_ONCE))])
        return [] if self._waiting else self._admit(list(self._identified))

    def admit_now(self, paths: Collection[str]) -> list[Item]:
        """Admits these paths ahead of all others that wait."""
        waiting = [self._waiting.pop(path) for path in sorted(paths) if path in self._waiting]
        self._look_at(waiting)
        return self._admit(paths) if waiting or self._identified.keys() & paths else []

    def _admit(self, paths: Collection[str]) -> list[Item]:
        files = [self._identified.pop(path) for path in paths if path in self._identified]
        self._follow_moves(files)
        self._claims.add_files(files)
        items = self._claims.take()
        if self._at_rest and not self._claims.is_due:
            self._claims.give_up()
        return items

    def _look_at(self, sightings: list[FileSeen | CheckpointSeen]) -> None:
        self._claims.recall_cursors([seen for seen in sightings if isinstance(seen, FileSeen)])
        for seen in sightings:
            if isinstance(seen, CheckpointSeen):
                self._claims.add_checkpoint(seen, self._placement.expect_checkpoint(seen))
            elif (file := self._identify(seen)) is not None:
                self._placement.expect(file)
                self._identified[file.path] = file

    def _identify(self, seen: FileSeen) -> FollowedFile | None:
        self._put_off.pop(seen.path, None)
        patterns = self._patterns
        if seen.path in self.kinds:
            return FollowedFile(seen, self.kinds[seen.path], patterns)
        try:
            head = self._follower.head(seen.path)
            if is_state_file(seen.path, head):
                return FollowedFile(seen, FileKind.DOCUMENT, patterns)
            is_big = len(head) >= HEAD_BYTES
            is_settled = self._at_rest or time.time() > seen.modified + SETTLED_SECONDS
            whole = is_settled and not is_big
            kind = sniff(seen.path, head, whole=whole, patterns=patterns)
            if is_big and isinstance(kind, Unrecognised) and kind.may_change:
                kind = sniff_end(self._follower.end(seen.path), patterns) or kind
        except (Blocked, Vanished):
            return None
        except Exception as error:
            reason = str(error) if isinstance(error, Unreadable) else f"internal error: {error!r}"
            self._skips.add(seen.path, reason, trouble=True)
            return None
        if not isinstance(kind, FileKind) and seen.path in self._claims.stored_logs:
            kind = FileKind.LOG  # What showed it to be one may no longer be at either end.
        if isinstance(kind, FileKind):
            self._skips.remove(seen.path)
            self.kinds[seen.path] = kind
            return FollowedFile(seen, kind, patterns, has_bar=b"it/s" in head or b"s/it" in head)
        if isinstance(kind, Unrecognised) and (head or self._at_rest):
            self._skips.add(seen.path, kind.reason, trouble=seen.named)
            if not kind.may_change or time.time() - seen.modified > AT_REST_SECONDS:
                self._follower.dismiss(seen.path)
            elif is_big:
                self._refused_until[seen.path] = time.time() + SECOND_LOOK_SECONDS
        elif seen.size:
            self._put_off[seen.path] = seen.modified + SETTLED_SECONDS, seen
        return None
