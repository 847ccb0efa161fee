"""What is known of a job that tells its files from other jobs'."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from posixpath import basename, isabs, join, normpath

from msgspec import Struct, field

from monitor.grouping import layout
from monitor.grouping.layout import SHARED
from monitor.grouping.leftovers import SAME_LAUNCH_SECONDS
from monitor.grouping.loss_fingerprint import LossFingerprint
from monitor.grouping.resume_point import ResumePoint
from monitor.model.events import Configured, Event, Saved
from monitor.model.paths import is_within, lineage

_NAMING = frozenset((Configured, Saved))
MAX_OUTPUTS = 8


class Sort(StrEnum):
    CONFIG = "config"
    STATE = "state"
    """Checkpoints, and the state files in and beside them."""
    SERIES = "series"
    """Event files, tables and JSON Lines."""


class Artifact(Struct):
    """Anything that a job writes besides its console logs."""

    folder: str
    sort: Sort
    key: str = SHARED
    likeness: LossFingerprint = field(default_factory=LossFingerprint)
    outputs: list[str] = []
    rank: int | None = None


class Job(Struct, eq=False):
    """How a run is recognised."""

    run_id: int
    folder: str
    keys: list[str]
    """Of its console logs; none if it has only artifacts."""
    founder: Artifact | None = None
    pinned: bool = False
    """The user listed its files, so nothing is guessed."""
    spoke: bool = False
    """One of its files has said something that we know."""
    shelves: list[tuple[str, str]] = []
    """The folder and key of each artifact that it owns."""
    outputs: list[str] = []
    """Output folders, as its logs write them."""
    written: float = 0.0
    """When its logs were last written; with no logs, its artifacts."""
    likeness: LossFingerprint = field(default_factory=LossFingerprint)
    origin: ResumePoint = field(default_factory=ResumePoint)
    rank: int | None = None
    """In the path of the file that founded it."""

    annexes: list[str] = []
    """Other job folders, in which it has logs or a later launch's files."""
    stands_in_for: str | None = None
    """A watched folder in which there are only configs. The first real job there replaces it."""

    @property
    def folders(self) -> list[str]:
        return [self.folder, *self.annexes]

    @property
    def first_key(self) -> str:
        return self.keys[0] if self.keys else self.founder.key if self.founder else SHARED

    @property
    def has_both_sorts_of_log(self) -> bool:
        """One that the scheduler or the shell captures, and one that it keeps itself."""
        return len(set(map(layout.is_capture, self.keys))) > 1

    def is_written_with(self, other: "Job") -> bool:
        return abs(self.written - other.written) < SAME_LAUNCH_SECONDS

    def is_in_line_with(self, other: "Job") -> bool:
        return is_within(self.folder, other.folder) or is_within(other.folder, self.folder)

    def learn_from_log(self, key: str, events: Sequence[Event]) -> bool:
        """Whether there was news."""
        known = len(self.keys) + len(self.outputs)
        if key not in self.keys:
            self.keys.append(key)
        for folder in output_folders(events):
            if folder not in self.outputs and len(self.outputs) < MAX_OUTPUTS:
                self.outputs.append(folder)
        return len(self.keys) + len(self.outputs) > known

    def take_over(self, absorbed: "Job") -> None:
        self.shelves += absorbed.shelves
        if absorbed.keys or absorbed.origin.step:
            self.annexes += [folder for folder in absorbed.folders if folder not in self.folders]

    def move(self, now_at: Callable[[str], str]) -> None:
        self.folder, self.annexes = now_at(self.folder), list(map(now_at, self.annexes))
        self.shelves = [(now_at(folder), key) for folder, key in self.shelves]
        if self.founder is not None:
            self.founder.folder = now_at(self.founder.folder)

    def writes_to(self, folder: str) -> bool:
        """One of its output folders, which are relative to who knows what, is this one."""
        for output in self.outputs:
            if isabs(output):
                moved = is_within(folder, self.folder) and basename(output) == basename(folder)
                if moved or output.split("/")[-2:] == folder.split("/")[-2:]:
                    return True
            elif any(normpath(join(base, output)) == folder for base in lineage(self.folder)):
                return True
        return False

    def key(self, name: str) -> str:
        """Stored beside the run: all that is left of this if saved state cannot be read."""
        if self.pinned:
            return f"named:{name}"
        return f"log:{self.keys[0]}" if self.keys else f"artifacts:{name}"

    @classmethod
    def from_key(cls, run_id: int, folder: str, key: str) -> "Job":
        sort, _, rest = key.partition(":")
        job = cls(run_id, folder, [rest] if sort == "log" else [], pinned=sort == "named")
        job.spoke = job.origin.is_settled = True
        if sort == "artifacts":
            job.founder, job.shelves = Artifact(folder, Sort.SERIES), [(folder, SHARED)]
        return job


def output_folders(events: Sequence[Event]) -> list[str]:
    named: dict[str, None] = {}
    for event in () if _NAMING.isdisjoint(map(type, events)) else events:
        if isinstance(event, Configured) and event.config.output_dir:
            named[normpath(event.config.output_dir)] = None
        elif isinstance(event, Saved):
            named[layout.output_folder(event.path)] = None
    return [folder for folder in named if folder not in (".", "/")][:MAX_OUTPUTS]
