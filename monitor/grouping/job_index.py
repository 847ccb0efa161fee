"""Finds the known jobs by where they lie and what they are called, however many there are."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from posixpath import basename

from monitor.grouping import file_names, layout
from monitor.grouping.job import ArtifactKind, Job
from monitor.model.paths import lineage

_Entry = tuple[str, ...]


class JobIndex:
    def __init__(self) -> None:
        self._jobs: dict[_Entry, dict[Job, None]] = {}
        self._entries: dict[Job, set[_Entry]] = {}
        self._artifact_folders: defaultdict[tuple[str, ArtifactKind], set[str]] = defaultdict(set)
        self._ranks: defaultdict[tuple[str, str], set[int | None]] = defaultdict(set)

    def add(self, job: Job) -> None:
        """Call it again whenever more is known of the job."""
        entries = set(_entries_of(job))
        self._unlist(job, self._entries.get(job, set()) - entries)
        for entry in entries:
            self._jobs.setdefault(entry, {})[job] = None
        self._entries[job] = entries

    def remove(self, job: Job) -> None:
        self._unlist(job, self._entries.pop(job))

    def expect(self, folder: str, key: str, rank: int | None, kind: ArtifactKind | None) -> None:
        """Notes a file before any is read, so that a sweep is not taken for one job."""
        self._ranks[folder, key].add(rank)
        if kind is not None:
            for above in lineage(folder):
                self._artifact_folders[above, kind].add(folder)

    def forget(self, folder: str, key: str) -> None:
        self._ranks.pop((folder, key), None)

    def at(self, folder: str) -> Collection[Job]:
        return self._find("at", folder)

    def below(self, folder: str) -> Collection[Job]:
        """Includes those in the folder itself."""
        return self._find("below", folder)

    def around(self, folder: str) -> Iterator[Job]:
        """The jobs in the folder, below it or above it. Some may come twice."""
        yield from self.below(folder)
        for above in lineage(folder):
            yield from self.at(above)

    def beside(self, folder: str) -> Collection[Job]:
        """The jobs in this folder, or in one that differs only by a launch's date or number."""
        return self._find("undated", file_names.undated(folder))

    def of_launch(self, folder: str, key: str) -> Collection[Job]:
        return self._find("launch", folder, layout.launch_of(key))

    def generically_named(self, folder: str) -> Collection[Job]:
        return self._find("generic", folder)

    def uncaptured_below(self, folder: str) -> Collection[Job]:
        """The jobs whose only logs are those that their scripts keep."""
        return self._find("uncaptured", folder)

    def without_logs(self) -> Collection[Job]:
        return self._find("no log")

    def resumed(self) -> Collection[Job]:
        """The jobs whose first launch did not begin at the beginning."""
        return self._find("resumed")

    def owner_of_set(self, folder: str, key: str) -> Job | None:
        return next(iter(self._find("set", folder, key)), None)

    def with_output(self, folder: str) -> Collection[Job]:
        """The jobs that name an output folder with the same last part."""
        return self._find("output", basename(folder))

    def writers_to(self, folder: str) -> list[Job]:
        return [job for job in self.with_output(folder) if job.writes_to(folder)]

    def in_folder_named(self, output: str) -> Collection[Job]:
        return self._find("folder", basename(output))

    def with_id_in(self, name: str) -> list[Job]:
        """The jobs whose scheduler's id is in this name, as in `lightning_logs/version_4812101`."""
        return [
            job for each in layout.possible_ids(name) for job in self._find("id", f"job {each}")
        ]

    def with_number_of(self, folder: str, key: str) -> Collection[Job]:
        """The jobs with a log such as `sft_4812101.log`, for the key of `slurm-4812101.out`."""
        return self._find("number", folder, layout.launch_of(key))

    def with_event_writer(self, process: str | None) -> Collection[Job]:
        return self._find("writer", process or "")

    def artifact_folders(self, above: str, kind: ArtifactKind) -> set[str]:
        return self._artifact_folders.get((above, kind), set())

    def sweep_rank(self, folder: str, key: str, rank: int | None) -> int | None:
        """The rank if it tells two jobs apart, and None if it numbers one job's processes."""
        if rank is None or file_names.are_process_ranks(self._ranks[folder, key]):
            return None
        return rank

    def sweep_rank_of(self, job: Job) -> int | None:
        return self.sweep_rank(job.folder, job.first_key, job.rank)

    def subjects_of(self, job: Job) -> frozenset[str]:
        names = [*job.log_keys[1:], *map(basename, job.other_folders)]
        first = file_names.subjects(job.first_key, self.sweep_rank_of(job))
        return first.union(*map(file_names.subjects, names))

    def _find(self, *entry: str) -> Collection[Job]:
        return self._jobs.get(entry, ())

    def _unlist(self, job: Job, entries: set[_Entry]) -> None:
        for entry in entries:
            del self._jobs[entry][job]
            if not self._jobs[entry]:
                del self._jobs[entry]


def _entries_of(job: Job) -> Iterator[_Entry]:
    yield from (("below", folder) for folder in lineage(job.folder))
    yield from (("at", folder) for folder in job.folders)
    if job.pinned:
        return
    yield from (("set", *artifact_set) for artifact_set in job.artifact_sets)
    yield from (("output", basename(output)) for output in job.outputs)
    yield from (("id", layout.launch_of(key)) for key in job.log_keys if layout.has_job_id(key))
    if not any(map(layout.has_job_id, job.log_keys)):
        numbers = layout.possible_ids(job.first_key) if job.log_keys else ()
        yield from (("number", job.folder, f"job {number}") for number in numbers)
    yield from (("writer", process) for process in job.event_writers if job.log_keys)
    yield "folder", basename(job.folder)
    for folder in (*job.folders, *(folder for folder, _ in job.artifact_sets)):
        yield "undated", file_names.undated(folder)
    for folder in job.folders:
        yield from (
            ("launch", folder, layout.launch_of(k)) for k in job.log_keys or [job.first_key]
        )
        if all(map(layout.is_generic, job.log_keys)):
            yield "generic", folder
    if not job.log_keys:
        yield ("no log",)
    elif not any(map(layout.is_capture, job.log_keys)):
        yield from (("uncaptured", folder) for folder in lineage(job.folder))
    if job.resume.is_midway:
        yield ("resumed",)
