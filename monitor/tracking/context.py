"""What the parts of a tracker share while they work through one chunk."""

from monitor.model.run import Attempt
from monitor.model.signals import Signal
from monitor.model.stored import EventKind, RunEvent
from monitor.tracking.state import AttemptState, FileState, TrackerState
from monitor.tracking.update import Update


class Context:
    def __init__(self, state: TrackerState) -> None:
        self.state, self.run = state, state.run
        self.update = Update()
        self.written = 0.0
        """The modification time of the file in hand."""
        self.restated_to: int | None = None
        """After a correction, the rows up to this byte reach the detectors only in a replay."""
        self.live = False
        """Its bytes are being read as they come, so they belong to the newest attempt."""

    def attempt_of(self, file: FileState) -> tuple[Attempt, AttemptState]:
        index = file.current.number - 1
        return self.run.attempts[index], self.state.attempts[index]

    def signal(self, attempt: Attempt, signal: Signal) -> None:
        """The detectors follow the newest attempt only."""
        if attempt is self.run.attempt:
            self.update.signals.append(signal)

    def record(
        self,
        kind: EventKind,
        attempt: int,
        step: int | None,
        at: float | None,
        **data: str | float | list[str] | None,
    ) -> None:
        self.update.events.append(RunEvent(kind, attempt, step, at, data))
