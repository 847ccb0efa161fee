"""What all of tracking's functions share: the run, the file in hand and the update so far."""

from monitor.model.files import FileKind
from monitor.model.signals import Signal
from monitor.model.stored import EventKind, RunEvent
from monitor.tracking.state import AttemptState, FileAttempt, FileState, TrackerState
from monitor.tracking.update import Update

SCHEDULER = 0
"""This stands for the scheduler or the operating system where a file's source id is due."""
_Datum = str | float | list[str] | None


class Context:
    def __init__(self, run: TrackerState) -> None:
        self.run, self.update = run, Update()
        self.file = FileState(SCHEDULER, FileKind.DOCUMENT, "")
        self.written = 0.0
        """The file's modification time."""
        self.live = False
        """The file's bytes are being read as they come, so they belong to the newest attempt."""
        self.restated_to: int | None = None
        """After a correction, the rows up to this byte reach the detectors only in a replay."""
        self.has_new_clues = False

    @property
    def current(self) -> FileAttempt:
        return self.file.current

    @property
    def attempt(self) -> AttemptState:
        """The attempt that the file is in. At rest, that need not be the newest."""
        return self.run.attempts[self.file.current.number - 1]

    @property
    def is_newest(self) -> bool:
        return self.file.current.number == len(self.run.attempts)

    def signal(self, signal: Signal) -> None:
        """The detectors follow the newest attempt only."""
        if self.is_newest:
            self.update.signals.append(signal)

    def record(self, kind: EventKind, step: int | None, at: float | None, **data: _Datum) -> None:
        self.update.events.append(RunEvent(kind, self.current.number, step, at, data))
