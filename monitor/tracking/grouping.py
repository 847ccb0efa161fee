"""Decides which job a file belongs to.

Console logs found a job, by folder and name. Everything else that a job writes (state and event
files, tables, checkpoints, configs) is an *artifact*, and goes to the job that, in this order:
already owns its folder, names that folder as its output, is the only one above it, or logged
the same losses. An artifact that no job takes founds one, which a console log may absorb later.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from posixpath import basename, dirname, isabs, join, normpath

from msgspec import Struct, field

from monitor.model.events import Configured, Event, Launch, Saved
from monitor.model.paths import is_within, lineage
from monitor.tracking import layout
from monitor.tracking.layout import SHARED
from monitor.tracking.leftovers import OLDER_SECONDS
from monitor.tracking.likeness import Likeness

_NAMING = frozenset((Configured, Saved))
MAX_OUTPUTS = 8


class Sort(StrEnum):
    CONFIG = "config"
    STATE = "state"
    """Checkpoints, and the state files in and beside them."""
    SERIES = "series"
    """Event files, tables and JSON Lines."""


class Artifact(Struct):
    folder: str
    sort: Sort
    key: str = SHARED
    likeness: Likeness = field(default_factory=Likeness)
    outputs: list[str] = []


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
    """When its logs were last written."""
    likeness: Likeness = field(default_factory=Likeness)

    def key(self, name: str) -> str:
        """Stored beside the run: all that is left of this if saved state cannot be read."""
        if self.pinned:
            return f"named:{name}"
        return f"log:{self.keys[0]}" if self.keys else f"artifacts:{name}"

    @classmethod
    def from_key(cls, run_id: int, folder: str, key: str) -> "Job":
        sort, _, rest = key.partition(":")
        if sort == "artifacts":
            founder = Artifact(folder, Sort.SERIES)
            return cls(run_id, folder, [], founder, spoke=True, shelves=[(folder, SHARED)])
        return cls(run_id, folder, [rest] if sort == "log" else [], None, sort == "named", True)


def output_folders(events: Sequence[Event]) -> list[str]:
    named: dict[str, None] = {}
    for event in () if _NAMING.isdisjoint(map(type, events)) else events:
        if isinstance(event, Configured) and event.config.output_dir:
            named[normpath(event.config.output_dir)] = None
        elif isinstance(event, Saved):
            named[_output_of(event.path)] = None
    return [folder for folder in named if folder not in (".", "/")][:MAX_OUTPUTS]


def _output_of(checkpoint: str) -> str:
    path = normpath(checkpoint)
    folder = layout.job_folder(join("/", path), "/", None)
    return folder if isabs(path) else folder.lstrip("/") or "."


class Grouping:
    def __init__(self) -> None:
        self._by_folder: defaultdict[str, list[Job]] = defaultdict(list)
        self._by_shelf: dict[tuple[str, str], Job] = {}
        self._by_output: defaultdict[str, list[Job]] = defaultdict(list)
        self._artifacts_below: defaultdict[tuple[str, Sort], set[str]] = defaultdict(set)
        self._jobs_below: defaultdict[str, set[Job]] = defaultdict(set)
        self._orphans: set[Job] = set()

    def add(self, job: Job) -> None:
        """Also after its shelves or outputs have grown."""
        if job not in self._by_folder[job.folder]:
            self._by_folder[job.folder].append(job)
        self._by_shelf.update(dict.fromkeys(job.shelves, job))
        for name in map(basename, job.outputs):
            if job not in self._by_output[name]:
                self._by_output[name].append(job)
        for folder in lineage(job.folder):
            self._jobs_below[folder].add(job)
        (self._orphans.discard if job.keys or job.pinned else self._orphans.add)(job)

    def remove(self, job: Job) -> None:
        self._by_folder[job.folder].remove(job)
        self._by_shelf = {shelf: own for shelf, own in self._by_shelf.items() if own is not job}
        for jobs in self._by_output.values():
            jobs[:] = [other for other in jobs if other is not job]
        for folder in lineage(job.folder):
            self._jobs_below[folder].discard(job)
        self._orphans.discard(job)

    def expect(self, folder: str, sort: Sort) -> None:
        """Notes that there are such artifacts here, so that a sweep is not taken for one job."""
        for above in lineage(folder):
            self._artifacts_below[above, sort].add(folder)

    def jobs_at(self, folder: str) -> list[Job]:
        return self._by_folder.get(folder, [])

    def jobs_around(self, folder: str) -> set[Job]:
        """In the folder, above it or below it."""
        above = {job for each in lineage(folder) for job in self.jobs_at(each)}
        return above | self._jobs_below.get(folder, set())

    def owner_of_log(self, folder: str, key: str) -> Job | None:
        consoles = [job for job in self.jobs_at(folder) if job.keys and not job.pinned]
        for job in consoles:
            if any(layout.are_partners(key, other) for other in job.keys):
                return job
        if len(consoles) != 1:
            return None
        keys = consoles[0].keys
        if key.startswith("copy ") and all(other.startswith("copy ") for other in keys):
            return None  # of another launch, which may be another job
        return consoles[0] if layout.is_copy(key) or all(map(layout.is_copy, keys)) else None

    def owner_of_artifact(self, artifact: Artifact, skip: Job | None = None) -> Job | None:
        owner = self._by_shelf.get((artifact.folder, artifact.key))
        if owner is not None and owner is not skip:
            return owner
        for candidates in self._candidates(artifact, consoles_only=skip is not None):
            jobs = [job for job in candidates if job is not skip and not job.pinned]
            if skip is not None:
                jobs = [job for job in jobs if job.keys]
            if len(jobs) > 1:
                jobs = [job for job in jobs if job.likeness.matches(artifact.likeness)]
            if len(jobs) == 1:
                return jobs[0]
        return None

    def mergers(self, job: Job) -> Iterator[tuple[Job, Job]]:
        """(absorbed, survivor) for runs that prove to be one, now that more is known of `job`."""
        if job.pinned:
            return
        orphans = [job] if job in self._orphans else self._orphans
        for orphan in sorted(orphans, key=lambda each: each.run_id):
            if orphan.founder is None or not self._may_be_related(job, orphan):
                continue
            orphan.founder.likeness = orphan.likeness
            owner = self.owner_of_artifact(orphan.founder, skip=orphan)
            if owner is None and orphan.founder.sort is Sort.CONFIG and job is not orphan:
                owner = job if is_within(job.folder, orphan.folder) else None
            if owner is not None:
                yield orphan, owner
        for other in self.jobs_at(job.folder) if job.keys else ():
            if other is not job and self._are_copies(job, other):
                older, newer = sorted((job, other), key=lambda each: each.run_id)
                yield newer, older
                return

    def resumed_job(self, job: Job, launches: Iterable[Launch]) -> Job | None:
        """The job that this log, which says that it resumes, goes on from."""
        earlier = [
            other
            for above in lineage(job.folder)
            for other in self.jobs_at(above)
            if other is not job and other.keys and not other.pinned
        ]
        # One that saves somewhere else is a branch, and a job of its own.
        loaded = {_output_of(launch.checkpoint) for launch in launches if launch.checkpoint}
        by_output = [other for other in earlier if set(job.outputs or loaded) & set(other.outputs)]
        by_name = [
            other
            for other in earlier
            if other.folder == job.folder and layout.same_but_for_time(job.keys[0], other.keys[0])
        ]
        return next((jobs[0] for jobs in (by_output, by_name) if len(jobs) == 1), None)

    def _candidates(self, artifact: Artifact, *, consoles_only: bool) -> Iterator[list[Job]]:
        """Ever weaker claims. Where several jobs have one, their losses decide."""
        folder = artifact.folder
        here = self.jobs_at(folder)
        if artifact.key != SHARED:
            yield [job for job in here if artifact.key in job.keys]
            yield [job for job in self._by_output.get(artifact.key, ()) if job in here]
        if artifact.sort is Sort.CONFIG:
            yield from self._config_candidates(artifact)
            return
        if artifact.key != SHARED and any(_has_other_table(job, artifact) for job in here):
            yield [job for job in here if job.likeness.matches(artifact.likeness)]
            return
        for above in lineage(folder):
            yield [job for job in self._by_output.get(basename(above), ()) if _names(job, above)]
            jobs = [job for job in self.jobs_at(above) if job.keys or not consoles_only]
            if jobs:
                alone = above == folder or len(self._unclaimed(above, artifact)) <= 1
                yield [job for job in jobs if alone or job.likeness.matches(artifact.likeness)]
                break
        if len(artifact.likeness.opening) > 1:
            nearby = self._jobs_below.get("/", set())
            yield [job for job in nearby if job.keys and _is_only_home(job, artifact)]

    def _config_candidates(self, config: Artifact) -> Iterator[list[Job]]:
        folder = config.folder
        owner = self._by_shelf.get((folder, SHARED))
        if owner is not None and len(self.jobs_at(folder)) <= 1:
            yield [owner]
        yield self.jobs_at(folder)
        yield [job for job in self._by_output.get(basename(folder), ()) if _names(job, folder)]
        for output in config.outputs:
            yield [
                job for job in self._by_output.get(basename(output), ()) if output in job.outputs
            ]
        if not self.jobs_at(folder):
            above = dirname(dirname(folder) if "/lightning_logs/" in folder else folder)
            if len(self._artifacts_below.get((above, Sort.CONFIG), ())) <= 1:
                yield self.jobs_at(above)

    def _unclaimed(self, above: str, artifact: Artifact) -> list[str]:
        """Up to two folders with such artifacts that have no console log of their own."""
        found: list[str] = []
        for folder in self._artifacts_below.get((above, artifact.sort), ()):
            nested = any(is_within(folder, f) or is_within(f, folder) for f in found)
            if folder != above and not nested and not any(j.keys for j in self.jobs_at(folder)):
                found.append(folder)
            if len(found) > 1:
                break
        return found

    def _may_be_related(self, job: Job, orphan: Job) -> bool:
        return (
            job is orphan
            or is_within(orphan.folder, job.folder)
            or is_within(job.folder, orphan.folder)
            or basename(orphan.folder) in map(basename, job.outputs)
            or job.likeness.matches(orphan.likeness)
        )

    def _are_copies(self, one: Job, other: Job) -> bool:
        """Two logs of one launch, such as `nohup.out` beside the script's own `train.log`."""
        if other.pinned or not other.keys:
            return False
        bland = all(map(layout.is_bland, one.keys)) or all(map(layout.is_bland, other.keys))
        together = abs(one.written - other.written) < OLDER_SECONDS
        return bland and together and one.likeness.matches(other.likeness)


def _names(job: Job, folder: str) -> bool:
    """One of the job's output folders, which are relative to who knows what, is this one."""
    for output in job.outputs:
        if isabs(output):
            moved = is_within(folder, job.folder) and basename(output) == basename(folder)
            if moved or output.split("/")[-2:] == folder.split("/")[-2:]:
                return True
        elif any(normpath(join(base, output)) == folder for base in lineage(job.folder)):
            return True
    return False


def _has_other_table(job: Job, table: Artifact) -> bool:
    return any(at == table.folder and key not in (SHARED, table.key) for at, key in job.shelves)


def _is_only_home(job: Job, artifact: Artifact) -> bool:
    """Jobs of a sweep may share their first losses, but not a second output folder."""
    return not job.shelves and job.likeness.matches(artifact.likeness)
