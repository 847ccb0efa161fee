"""Reads the next piece of one file into its run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from monitor import formats
from monitor.grouping.layout import STATE_KEY
from monitor.model.errors import TrainmonError
from monitor.model.files import Chunk, Cursor, FileKind, Note
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.skips import Skips
from monitor.pipeline.state_files import repeats_history
from monitor.sources.errors import Blocked, Unreadable, Vanished
from monitor.sources.follower import Follower

CHUNK_BYTES = 256 * 2**10
"""Other runs' lines and alerts wait while one chunk is worked through."""
SCAN_CHUNK_BYTES = 4 * 2**20
SCAN_CHUNK_READINGS = 6000
"""Nothing waits in a scan, so its chunks grow to save on transactions, up to either of these."""
CAREFUL_BYTES = 4 * 2**10
"""The chunk size for a file that caused an internal error, so that little is passed over."""
FILES_READ_AHEAD = 32
ISOLATION_SECONDS = 60.0
AT_REST_SECONDS = 86400.0
"""A log untouched for this long is history."""

Transaction = Callable[[], AbstractContextManager[Ingest]]


class Reader:
    """Outlives any one collector, so it can tell when the same bytes fail again."""

    def __init__(self, follower: Follower, *, at_rest: bool) -> None:
        self._follower, self._at_rest = follower, at_rest
        self._failures: dict[str, tuple[Cursor, int]] = {}
        self.replaced: set[str] = set()
        """Paths that hold another file now. Each waits a turn, in case the old file has moved."""
        self.earlier_ends: dict[str, Cursor] = {}
        """Where files ended before `trainmon run` started the job."""
        self.bytes_read = 0
        self.pieces_skipped = 0
        self._isolating_until = 0.0

    @property
    def isolates_faults(self) -> bool:
        """After an internal error, each piece gets its own transaction, to find the faulty one."""
        return time.monotonic() < self._isolating_until

    def isolate_faults(self) -> None:
        self._isolating_until = time.monotonic() + ISOLATION_SECONDS

    def is_repeated(self, file: FollowedFile, later: FollowedFile) -> bool:
        """Whether a state file that was never read holds no history that the later one lacks."""
        if file.source is not None:
            return False
        limit = formats.MAX_DOCUMENT_BYTES
        try:
            earlier, data = (self._follower.read_whole(f.path, limit) for f in (file, later))
        except (Blocked, Vanished, Unreadable):
            return False
        return repeats_history(data, earlier)

    def read_each(
        self, files: Sequence[FollowedFile], read: Callable[[FollowedFile], bool]
    ) -> list[FollowedFile]:
        """Returns those for which `read` is true. Their next bytes are fetched together."""
        chosen: list[FollowedFile] = []
        for start in range(0, len(files), FILES_READ_AHEAD):
            some = files[start : start + FILES_READ_AHEAD]
            cursors = {f.path: f.cursor for f in some if f.kind is not FileKind.DOCUMENT}
            with self._follower.reading_ahead(cursors, CHUNK_BYTES):
                chosen += filter(read, some)
        return chosen

    def with_unusual_lines(self, files: Sequence[FollowedFile]) -> list[FollowedFile]:
        """Only glances at what is new, which takes a tenth of the time of reading it."""
        return self.read_each(files, self._has_unusual_lines)

    def _has_unusual_lines(self, file: FollowedFile) -> bool:
        with suppress(Blocked, Unreadable):
            if file.kind is FileKind.LOG:
                return not file.is_usual(self._follower.read(file.path, file.cursor, CHUNK_BYTES))
        return True

    def read(self, file: FollowedFile, transaction: Transaction, skips: Skips) -> bool:
        """Reads one piece, and returns whether more of the file is waiting."""
        try:
            if file.kind is FileKind.DOCUMENT and not self._has_become_a_stream(file):
                self._read_document(file, transaction)
                more = False
            else:
                more = self._skip_earlier(file, transaction) or self._read_chunk(file, transaction)
        except (Blocked, Vanished):
            return False
        except (Unreadable, formats.Unreadable, formats.HalfWritten) as error:
            if isinstance(error, formats.HalfWritten) and not self._is_history(file.seen.modified):
                return False
            skips.add(file.path, str(error), trouble=True)
            with transaction() as ingest:
                reason = skips.by_path[file.path].reason
                ingest.note(file, [Note("unreadable", f"{file.label}: {reason}")])
            return False
        skips.remove(file.path)
        return more

    def read_tail(self, file: FollowedFile, ingest: Ingest) -> None:
        """The writer is gone, so a last line with no end is as whole as it will ever be."""
        if file.kind is not FileKind.DOCUMENT:
            ingest.events(file, file.parser.flush(), file.cursor, file.seen.modified)

    def _skip_earlier(self, file: FollowedFile, transaction: Transaction) -> bool:
        """Whether it passed over a piece of what an earlier launch wrote."""
        end = self.earlier_ends.get(file.path)
        left = end.offset - file.cursor.offset if end else 0
        if end and left > 0 and self._follower.held(file.path, [end]):
            chunk = self._follower.read(file.path, file.cursor, min(left, CHUNK_BYTES))
            if chunk.data and not chunk.rewound:
                with self._guard(file, chunk.cursor, transaction) as is_safe:
                    if is_safe:
                        file.parse(chunk)  # The parser needs a table's header, and the offsets.
                        if chunk.cursor.offset >= end.offset:
                            file.parser.flush()
                        with transaction() as ingest:
                            ingest.events(file, (), chunk.cursor, chunk.modified)
                return True
        self.earlier_ends.pop(file.path, None)
        return False

    def _read_chunk(self, file: FollowedFile, transaction: Transaction) -> bool:
        limit = CHUNK_BYTES
        if self._at_rest:
            limit = min(max(limit, SCAN_CHUNK_READINGS * file.bytes_per_reading), SCAN_CHUNK_BYTES)
        if file.path in self._failures:
            limit = CAREFUL_BYTES
        chunk = self._follower.read(file.path, file.cursor, limit)
        is_replaced = (
            chunk.rewound and not chunk.rotated and chunk.cursor.inode != file.cursor.inode
        )
        if is_replaced and not self._at_rest and file.path not in self.replaced:
            self.replaced.add(file.path)
            return True
        self.replaced.discard(file.path)
        self.bytes_read += len(chunk.data)
        with self._guard(file, chunk.cursor, transaction) as is_safe:
            if is_safe:
                self._take_in(file, chunk, transaction)
        more = chunk.more or file.cursor != chunk.cursor  # A merge rewinds the file.
        file.is_backlog &= more
        return more

    def _take_in(self, file: FollowedFile, chunk: Chunk, transaction: Transaction) -> None:
        overwritten = file.starts_afresh(chunk)
        if overwritten:
            was_backlog, file.is_backlog = file.is_backlog, True  # The tail is the old launch's.
            tail = file.parser.flush()
            with transaction() as ingest:
                ingest.must_commit = True  # The old launch is judged before the new one begins.
                ingest.events(file, tail, file.cursor, file.seen.modified)
                is_released = ingest.release_if_reused(file)
            if is_released:
                return
            file.is_backlog = was_backlog
        events = file.parse(chunk)
        if not overwritten and file.proves_to_resume(events):
            return  # It waits for the log that it resumes.
        if not chunk.more and self._is_history(chunk.modified):
            events += file.parser.flush()
        if events or chunk.cursor != file.cursor or file.source is None:
            with transaction() as ingest:
                ingest.is_midway = chunk.more
                if chunk.rewound:
                    ingest.forget_offsets(file)
                ingest.events(file, events, chunk.cursor, chunk.modified, overwritten=overwritten)

    def _has_become_a_stream(self, file: FollowedFile) -> bool:
        """A log looks like a config for as long as its settings are all that it has printed."""
        was_read = file.source is not None or not file.is_backlog
        if not was_read or file.seen.size == file.cursor.offset or file.key == STATE_KEY:
            return False
        head = self._follower.head(file.path)
        kind = formats.sniff(file.path, head, whole=False, patterns=file.patterns)
        if not isinstance(kind, FileKind) or kind is FileKind.DOCUMENT:
            return False
        file.turn_into(kind)
        return True

    def _read_document(self, file: FollowedFile, transaction: Transaction) -> None:
        version = Cursor(file.seen.size, modified=file.seen.modified)
        if version == file.cursor and file.run_id is not None:
            return
        data = self._follower.read_whole(file.path, formats.MAX_DOCUMENT_BYTES)
        self.bytes_read += len(data)
        with self._guard(file, version, transaction) as is_safe:
            if is_safe and (events := formats.parse_document(file.path, data)):
                with transaction() as ingest:
                    ingest.events(file, events, version, file.seen.modified)
        file.is_backlog = False

    @contextmanager
    def _guard(self, file: FollowedFile, end: Cursor, transaction: Transaction) -> Iterator[bool]:
        """An internal error must not stop a run for ever, so the third try skips these bytes."""
        start = file.cursor
        failed_at, failures = self._failures.get(file.path, (start, 0))
        failures = failures if failed_at == start else 0
        if failures >= 2:
            self.pieces_skipped += 1
            with transaction() as ingest:
                ingest.events(file, (), end, file.seen.modified)
                ingest.note(file, [_passed_over(file, start.offset, end.offset)], keep=True)
        try:
            yield failures < 2
        except (TrainmonError, Blocked):
            raise
        except Exception:
            self._failures[file.path] = (start, failures + 1)
            raise
        if end.offset > failed_at.offset + SCAN_CHUNK_BYTES:
            self._failures.pop(file.path, None)

    def _is_history(self, modified: float) -> bool:
        return self._at_rest or time.time() - modified > AT_REST_SECONDS


def _passed_over(file: FollowedFile, start: int, end: int) -> Note:
    text = f"{file.label}: bytes {start:,} to {end:,} were passed over after an internal error."
    return Note("internal_error", text, "Please report this, with trainmon's own log.")
