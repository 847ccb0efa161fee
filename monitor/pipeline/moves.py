"""Keeps a run the same run when its folder is renamed or moved."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import cache
from posixpath import basename, dirname

from msgspec.structs import replace

from monitor.grouping import layout
from monitor.model.files import Cursor, FileKind
from monitor.model.paths import is_within
from monitor.model.stored import Place, Source
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.watched_run import WatchedRun
from monitor.settings import Settings
from monitor.sources.errors import Blocked, Unreadable, Vanished
from monitor.sources.follower import Follower
from monitor.store.engine.database import Database
from monitor.store.engine.text import plain
from monitor.store.runs import moves, recall
from monitor.store.runs.moves import KnownFile
from monitor.store.runs.writer import Writer

BANNER_BYTES = 4096
"""Two jobs may print this much alike, so a shorter beginning does not identify a log."""

log = logging.getLogger(__name__)


class Moves:
    def __init__(
        self,
        database: Database,
        follower: Follower,
        settings: Settings,
        ownership: Ownership,
        sighted: Container[str],
    ) -> None:
        self._database, self._follower, self._settings = database, follower, settings
        self._ownership, self._sighted = ownership, sighted

    def follow(self, files: Sequence[FollowedFile]) -> set[Place]:
        """Moves the stored runs that these files prove to be. Returns the places that changed."""
        changed: set[Place] = set()
        moved: set[int] = set()
        for file, namesakes in self._with_namesakes(files):
            with suppress(Blocked, Unreadable, Vanished):
                known = self._earlier_self(file, namesakes)
                if known is not None and known.run_id not in moved:
                    changed |= self._move(known, file)
                    moved.add(known.run_id)
        return changed

    def _with_namesakes(
        self, files: Sequence[FollowedFile]
    ) -> Iterator[tuple[FollowedFile, list[KnownFile]]]:
        by_volume: defaultdict[str, list[FollowedFile]] = defaultdict(list)
        for file in files:
            # A config says nothing of whose it is: the same one is copied from job to job.
            is_config = file.kind is FileKind.DOCUMENT and file.key != layout.STATE_KEY
            if file.seen.size and not is_config and plain(file.path) == file.path:
                by_volume[self._ownership.place(file.folder).volume].append(file)
        for volume, some in by_volume.items():
            with self._database.read() as connection:
                known = moves.files_named(connection, volume, {basename(f.path) for f in some})
            by_name: defaultdict[str, list[KnownFile]] = defaultdict(list)
            for each in known:
                by_name[basename(each.path)].append(each)
            stored = {each.path for each in known}
            for file in some:
                if file.path not in stored and basename(file.path) in by_name:
                    yield file, by_name[basename(file.path)]

    def _earlier_self(self, file: FollowedFile, namesakes: list[KnownFile]) -> KnownFile | None:
        follower = self._follower
        inode = follower.inode(file.path)
        likely = [
            known
            for known in namesakes
            if (known.cursor.inode == inode or known.path not in self._sighted)
            and _may_go_on(file, inode, known.cursor)
        ]
        if likely and file.kind is not FileKind.DOCUMENT:
            held = follower.held(file.path, [known.cursor for known in likely])
            likely = [known for known in likely if known.cursor in held]
        for known in likely:
            there = follower.inode(known.path)
            is_replaced = known.cursor.inode == inode != there
            # The same file may be watched under another name now, through a link.
            is_renamed_link = there == inode and known.path not in self._sighted
            if there is None or is_replaced or is_renamed_link:
                return known
        return None

    def _move(self, known: KnownFile, file: FollowedFile) -> set[Place]:
        move = _Move(self._follower, known.path, file.path)
        with self._database.write() as connection:
            # Whoever was reading the old folder must read the run from the database again.
            self._ownership.release(connection, [known.place])
            sources = recall.sources(connection, known.place)
            sources = [source for source in sources if source.run_id == known.run_id]
            if not any(source.path == known.path for source in sources):
                return set()  # Another collector has moved it meanwhile.
            [saved] = recall.saved_runs(connection, known.place, run_id=known.run_id)
            name = saved.name
            run = WatchedRun.restore(connection, saved, self._settings.tuning_for(name))
            writer = Writer(connection, time.time())
            # A run lives where its console logs are, if it has any.
            main = [source for source in sources if source.kind is FileKind.LOG] or sources
            stayed = [s.path for s in main if move.of_file(s.path) == s.path]
            run.job.move(lambda folder: move.of_folder(folder, stayed))
            _move_files(writer, run, sources, move, file.seen.root)
            place = known.place if run.job.pinned else self._ownership.place(run.job.folder)
            moves.move_run(connection, run.id, place)
            if place != known.place:
                run.state.name = move.of_name(name)
                writer.follow_rename(name, run.state.name)
            run.store(connection, writer)
            run.save(writer, is_history=True)
        log.info("%s: %s has moved to %s", name, dirname(known.path), dirname(file.path))
        return {known.place, place}


class _Move:
    """Where things are now, given that one file went from `old` to `new`."""

    def __init__(self, follower: Follower, old: str, new: str) -> None:
        self._exists = cache(lambda path: follower.inode(path) is not None)
        # A job may have been launched again under the old name.
        self._is_old_in_use = self._exists(old)
        # For `/w/a/logs/x.log` and `/w/b/logs/x.log`, it is `/w/a` that became `/w/b`.
        while basename(old) == basename(new) and "/" not in (dirname(old), dirname(new)):
            old, new = dirname(old), dirname(new)
        self._old, self._new = old, new

    def of_file(self, path: str) -> str:
        new = self._renamed(path)
        has_left = not self._exists(path) or (self._is_old_in_use and self._exists(new))
        return new if has_left else path

    def of_folder(self, folder: str, stayed: Sequence[str]) -> str:
        new = self._renamed(folder)
        stays = any(is_within(path, folder) for path in stayed)
        return folder if stays or not self._exists(new) else new

    def of_name(self, name: str) -> str:
        old, new = basename(self._old), basename(self._new)
        return "/".join(new if part == old else part for part in name.split("/"))

    def _renamed(self, path: str) -> str:
        return self._new + path[len(self._old) :] if is_within(path, self._old) else path


def _move_files(
    writer: Writer, run: WatchedRun, sources: Sequence[Source], move: _Move, root: str
) -> None:
    for source in sources:
        if (path := move.of_file(source.path)) != source.path:
            run.file_notes.pop(source.label, None)
            source.path, source.label = path, layout.label(path, root)
            writer.save_source(source)
    moved = [
        replace(
            each, path=move.of_file(each.path), kept_at=each.kept_at and move.of_file(each.kept_at)
        )
        for each in run.state.checkpoints.values()
        if each.path is not None
    ]
    run.state.checkpoints |= {checkpoint.name: checkpoint for checkpoint in moved}
    writer.save_checkpoints(run.id, moved)


def _may_go_on(file: FollowedFile, inode: int | None, cursor: Cursor) -> bool:
    """A move keeps a file's time. A rerun that prints the very same lines does not."""
    if file.seen.size == cursor.offset or file.kind is FileKind.DOCUMENT:
        times = (cursor.modified, math.floor(cursor.modified))  # Some tools keep whole seconds.
        is_as_old = any(abs(file.seen.modified - each) < 0.001 for each in times)
        return is_as_old and file.seen.size == cursor.offset
    return cursor.offset >= BANNER_BYTES or (cursor.offset > 0 and cursor.inode == inode)
