"""What tells one job's files from another's."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from posixpath import basename, isabs, join, normpath

from msgspec import Struct, field

from monitor.grouping import layout
from monitor.grouping.layout import NO_KEY
from monitor.grouping.leftovers import SAME_LAUNCH_SECONDS
from monitor.grouping.loss_fingerprint import LossFingerprint
from monitor.grouping.resume_point import ResumePoint
from monitor.model.events import Batch, Configured, Event, Progress, Saved
from monitor.model.paths import is_within, lineage

MAX_OUTPUTS = 8


class ArtifactKind(StrEnum):
    CONFIG = "config"
    STATE = "state"
    """Checkpoints, and the state files in and beside them."""
    SERIES = "series"
    """Event files, tables and JSON Lines."""


class Artifact(Struct):
    """Anything that a job writes besides its console logs."""

    folder: str
    kind: ArtifactKind
    key: str = NO_KEY
    losses: LossFingerprint = field(default_factory=LossFingerprint)
    outputs: list[str] = []
    rank: int | None = None
    written: float = 0.0
    writer: str | None = None
    """The host and the process id in the name of an event file."""


class Job(Struct, eq=False):
    """How a run is recognised. It is saved with the run."""

    run_id: int
    folder: str
    log_keys: list[str]
    """The keys of its console logs. A job that is known only by its artifacts has none."""
    first_artifact: Artifact | None = None
    pinned: bool = False
    """The user listed its files, so nothing is guessed."""
    has_events: bool = False
    """One of its files has said something that we understand."""
    artifact_sets: list[tuple[str, str]] = []
    """The folder and the key of each artifact that it owns. Others like them are its own too."""
    outputs: list[str] = []
    """Its output folders, as its logs write them."""
    event_writers: list[str] = []
    other_folders: list[str] = []
    """Other job folders, in which it has logs or a later launch's files."""
    first_written: float = 0.0
    written: float = 0.0
    """When its logs were last written or, if it has none, its artifacts."""
    losses: LossFingerprint = field(default_factory=LossFingerprint)
    resume: ResumePoint = field(default_factory=ResumePoint)
    last_epoch: int = 0
    last_counter: int = 0
    """These two are as printed, since a merge is decided before tracking sees the lines."""
    rank: int | None = None
    """The rank in the path of its first file."""
    placeholder_for: str | None = None
    """A folder that holds only configs. The first real job there replaces this one."""

    @property
    def folders(self) -> list[str]:
        return [self.folder, *self.other_folders]

    @property
    def first_key(self) -> str:
        if self.log_keys:
            return self.log_keys[0]
        return self.first_artifact.key if self.first_artifact else NO_KEY

    @property
    def has_capture_and_own_log(self) -> bool:
        """It has a log such as `slurm-7001.out`, and also one that the script itself keeps."""
        return len(set(map(layout.is_capture, self.log_keys))) > 1

    def is_written_with(self, other: "Job") -> bool:
        return abs(self.written - other.written) < SAME_LAUNCH_SECONDS

    def is_nested_with(self, other: "Job") -> bool:
        return is_within(self.folder, other.folder) or is_within(other.folder, self.folder)

    def learn(
        self, source_id: int, log_key: str | None, events: Sequence[Event], written: float
    ) -> bool:
        """Takes in a console log's events or, with no key, an artifact's.

        Returns whether they show anything new of which files are this job's.
        """
        before = (self.has_events, len(self.log_keys), len(self.outputs), self.resume.is_midway)
        self.has_events |= bool(events)
        has_new_losses = self.losses.absorb(source_id, events)
        if log_key is not None:
            self._add_logs([log_key], output_folders(events))
        if log_key is not None or not self.log_keys:
            self.first_written = self.first_written or written
            self.written = max(self.written, written)
            self.resume.absorb(events)
            self._note_progress(events)
        after = (self.has_events, len(self.log_keys), len(self.outputs), self.resume.is_midway)
        return has_new_losses or after != before

    def take_over(self, absorbed: "Job") -> None:
        self.artifact_sets += absorbed.artifact_sets
        self.event_writers += absorbed.event_writers
        if absorbed.log_keys or absorbed.resume.is_midway:
            self.other_folders += [each for each in absorbed.folders if each not in self.folders]
        if absorbed.log_keys or not self.log_keys:
            self.written = max(self.written, absorbed.written)
            self.last_epoch = absorbed.last_epoch or self.last_epoch
        self.has_events |= absorbed.has_events
        self._add_logs(absorbed.log_keys, absorbed.outputs)

    def move(self, now_at: Callable[[str], str]) -> None:
        self.folder, self.other_folders = now_at(self.folder), [*map(now_at, self.other_folders)]
        self.artifact_sets = [(now_at(folder), key) for folder, key in self.artifact_sets]
        if self.first_artifact is not None:
            self.first_artifact.folder = now_at(self.first_artifact.folder)

    def writes_to(self, folder: str) -> bool:
        """Whether one of its output folders can be this one. Its working folder is unknown."""
        for output in self.outputs:
            if not isabs(output):
                if any(normpath(join(base, output)) == folder for base in lineage(self.folder)):
                    return True
            # The job may have seen its files at another path, in a container or on another host.
            elif is_within(folder, self.folder):
                if basename(output) == basename(folder):
                    return True
            elif output.split("/")[-2:] == folder.split("/")[-2:]:
                return True
        return False

    def stored_key(self, name: str) -> str:
        """Stored beside the run, so that something is known of it if its saved state is damaged."""
        if self.pinned:
            return f"named:{name}"
        return f"log:{self.log_keys[0]}" if self.log_keys else f"artifacts:{name}"

    @classmethod
    def from_stored_key(cls, run_id: int, folder: str, key: str) -> "Job":
        sort, _, rest = key.partition(":")
        job = cls(run_id, folder, [rest] if sort == "log" else [], pinned=sort == "named")
        job.has_events = job.resume.is_settled = True
        if sort == "artifacts":
            job.first_artifact = Artifact(folder, ArtifactKind.SERIES)
            job.artifact_sets = [(folder, NO_KEY)]
        return job

    def _note_progress(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Progress) and event.sure:
                self.last_counter, self.last_epoch = event.counter, event.epoch or self.last_epoch
            elif isinstance(event, Batch) and event.leads:
                self.last_counter = event.counters[-1] if event.counters else self.last_counter
                self.last_epoch = event.epochs[-1] if event.epochs else self.last_epoch

    def _add_logs(self, keys: Sequence[str], outputs: Sequence[str]) -> None:
        self.log_keys += [key for key in keys if key not in self.log_keys]
        self.outputs = list(dict.fromkeys([*self.outputs, *outputs]))[:MAX_OUTPUTS]


def output_folders(events: Sequence[Event]) -> list[str]:
    named: dict[str, None] = {}
    for event in events:
        if isinstance(event, Configured) and event.config.output_dir:
            named[normpath(event.config.output_dir)] = None
        elif isinstance(event, Saved):
            named[layout.output_folder(event.path)] = None
    return [folder for folder in named if folder not in (".", "/")][:MAX_OUTPUTS]
