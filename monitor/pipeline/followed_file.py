"""One file in memory: what it is, whose it is, and its parser."""

import logging
import string
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from monitor.formats import open_parser
from monitor.formats.parser import Parser
from monitor.formats.patterns import UserPattern
from monitor.grouping import layout
from monitor.grouping.resume_point import ResumePoint
from monitor.model.doubt import loss_guessed
from monitor.model.events import Batch, Event
from monitor.model.files import Chunk, Cursor, FileKind, FileSeen, Note
from monitor.model.stored import Source

log = logging.getLogger(__name__)

_LINES = (FileKind.LOG, FileKind.METRICS)
_NO_WORDS = bytes(set(range(256)) - set(f"{string.ascii_letters}\r\n".encode()))
_MOST_WORDINGS, _WORDING_BYTES = 32, 4096


@dataclass(eq=False)
class FollowedFile:
    seen: FileSeen
    kind: FileKind
    patterns: Sequence[UserPattern]
    source: Source | None = None
    """None until it is first read."""
    has_bar: bool = False
    is_gone: bool = False
    is_new: bool = False
    """It was made while we were watching."""
    is_backlog: bool = True
    """What is being read was written before we looked."""
    is_outdated: bool = False
    """It is left over from an earlier launch than the one that the console log shows."""
    unclaimed: Sequence[Event] = ()
    """What a config says, until some run turns out to be the one that it describes."""
    bytes_per_reading: int = 0
    """The average in the last chunk."""
    resume: ResumePoint | None = field(default_factory=ResumePoint)
    """Unknown if the file's start was read before a restart."""
    folder: str = field(init=False)
    label: str = field(init=False)
    key: str = field(init=False)
    rank: int | None = field(init=False)
    lost_state: bool = False
    """Its parser had to start blank in the middle of the file."""
    _parser: Parser | None = None
    _wordings: set[int] = field(default_factory=set)
    """Hashes of its latest lines, with all but their letters left out."""

    def __post_init__(self) -> None:
        self.folder = layout.job_folder(self.path, self.seen.root, self.kind)
        self.label = layout.label(self.path, self.seen.root)
        self.key = layout.job_key(self.path, self.kind)
        self.rank = layout.rank_in(self.path, self.folder)

    @property
    def path(self) -> str:
        return self.seen.path

    @property
    def run_id(self) -> int | None:
        return self.source.run_id if self.source else None

    @property
    def cursor(self) -> Cursor:
        return self.source.cursor if self.source else Cursor()

    @property
    def parser(self) -> Parser:
        if self._parser is None:
            saved = self.source.state if self.source else ""
            try:
                self._parser = self._open(saved)
            except ValueError:
                log.warning("%s: its saved state is damaged; going on without it", self.path)
                self.lost_state = True
                self._parser = self._open()
        return self._parser

    def _open(self, saved: str = "", *, rotated: bool = False) -> Parser:
        year = time.gmtime(self.seen.modified).tm_year
        return open_parser(self.kind, self.path, self.patterns, saved, year=year, rotated=rotated)

    def go_on_from(self, source: Source | None) -> None:
        """Goes on from the stored cursor. The file keeps the kind that it was stored with."""
        if source is not None:
            self.source, self.kind = source, source.kind
            self.resume = None if source.cursor.offset else self.resume
            self.__post_init__()

    def turn_into(self, kind: FileKind) -> None:
        self.kind = kind
        self.__post_init__()
        self.disown()

    def disown(self) -> None:
        """It is read again from its start, and finds its run anew."""
        self.unclaimed, self._parser, self.is_backlog = (), None, True
        if self.source is not None:
            self.source.cursor, self.source.state = Cursor(), ""
            self.source.kind, self.source.run_id = self.kind, None

    def starts_afresh(self, chunk: Chunk) -> bool:
        """Lines go on across a rotation; any other new content needs a new parser."""
        return chunk.rewound and not (chunk.rotated and self.kind in _LINES)

    def parse(self, chunk: Chunk) -> list[Event]:
        if self.starts_afresh(chunk):
            self._parser = self._open()
            self.is_outdated = False
        elif chunk.rewound:
            self._parser = self._open(self.parser.dump(), rotated=True)
        if not chunk.more:
            known = self._wordings | _wordings_in(chunk.data[-_WORDING_BYTES:])
            self._wordings = known if len(known) <= _MOST_WORDINGS else set()
        events = self.parser.feed(chunk.data)
        rows = sum(len(event) for event in events if isinstance(event, Batch))
        self.bytes_per_reading = len(chunk.data) // (rows or 1)
        return events

    def is_usual(self, chunk: Chunk) -> bool:
        """Whether its lines differ from earlier ones only in digits, as no NaN or error does."""
        return not (chunk.more or chunk.rewound) and _wordings_in(chunk.data) <= self._wordings

    def proves_to_resume(self, events: Sequence[Event]) -> bool:
        """True once, when an old log turns out to resume another. It must then be parsed again."""
        resume, is_old_log = self.resume, self.kind is FileKind.LOG and self.is_backlog
        if resume is None or resume.is_midway or not is_old_log:
            return False
        resume.absorb(events)
        if resume.is_midway:
            self._parser = None
        return resume.is_midway

    def notes(self) -> list[Note]:
        report = self.parser.report()
        skips = [
            Note("skipped_records", f"{self.label}: passed over {count:,}: {reason}.")
            for reason, count in report.skipped.items()
        ]
        if self.lost_state:
            text = f"{self.label}: its saved state was damaged, so later steps may be off."
            skips.append(Note("state_rebuilt", text, "`trainmon scan` reads the file afresh."))
        guess = [loss_guessed(report.loss_name)] if report.loss == "guessed" else []
        return [*guess, *report.notes, *skips]


def _wordings_in(data: bytes) -> set[int]:
    return set(map(hash, data.translate(None, _NO_WORDS).splitlines()))
