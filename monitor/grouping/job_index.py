"""The known jobs, and the files that were sighted around them, by where they lie."""

from collections import defaultdict
from posixpath import basename

from monitor.grouping import file_names
from monitor.grouping.job import Job, Sort
from monitor.model.paths import lineage


class JobIndex:
    def __init__(self) -> None:
        self._by_folder: defaultdict[str, list[Job]] = defaultdict(list)
        self._by_shelf: dict[tuple[str, str], Job] = {}
        self._by_output: defaultdict[str, list[Job]] = defaultdict(list)
        self._below: defaultdict[str, set[Job]] = defaultdict(set)
        self._artifacts_below: defaultdict[tuple[str, Sort], set[str]] = defaultdict(set)
        self._ranks: defaultdict[tuple[str, str], set[int | None]] = defaultdict(set)
        self.orphans: set[Job] = set()
        """Those with no console log."""

    def add(self, job: Job) -> None:
        """Also after its keys, shelves or outputs have grown."""
        for folder in job.folders:
            if job not in self._by_folder[folder]:
                self._by_folder[folder].append(job)
        self._by_shelf.update(dict.fromkeys(job.shelves, job))
        for name in map(basename, job.outputs):
            if job not in self._by_output[name]:
                self._by_output[name].append(job)
        for folder in lineage(job.folder):
            self._below[folder].add(job)
        (self.orphans.discard if job.keys or job.pinned else self.orphans.add)(job)

    def remove(self, job: Job) -> None:
        for folder in job.folders:
            self._by_folder[folder].remove(job)
        self._by_shelf = {shelf: own for shelf, own in self._by_shelf.items() if own is not job}
        for jobs in self._by_output.values():
            jobs[:] = [other for other in jobs if other is not job]
        for folder in lineage(job.folder):
            self._below[folder].discard(job)
        self.orphans.discard(job)

    def expect(self, folder: str, key: str, rank: int | None, sort: Sort | None) -> None:
        """Notes a file before any is read, so that a sweep is not taken for one job."""
        self._ranks[folder, key].add(rank)
        if sort is not None:
            for above in lineage(folder):
                self._artifacts_below[above, sort].add(folder)

    def at(self, folder: str) -> list[Job]:
        return self._by_folder.get(folder, [])

    def below(self, folder: str) -> set[Job]:
        """Or in it."""
        return self._below.get(folder, set())

    def around(self, folder: str) -> set[Job]:
        """In the folder, above it or below it."""
        return {job for each in lineage(folder) for job in self.at(each)} | self.below(folder)

    def on_shelf(self, folder: str, key: str) -> Job | None:
        return self._by_shelf.get((folder, key))

    def with_output(self, name: str) -> list[Job]:
        """By the output folder's last part."""
        return self._by_output.get(name, [])

    def artifact_folders(self, above: str, sort: Sort) -> set[str]:
        return self._artifacts_below.get((above, sort), set())

    def telling_rank(self, folder: str, key: str, rank: int | None) -> int | None:
        """The rank where it tells two jobs apart, and None where it numbers one's processes."""
        if rank is None or file_names.number_processes(self._ranks[folder, key]):
            return None
        return rank

    def rank_of(self, job: Job) -> int | None:
        return self.telling_rank(job.folder, job.first_key, job.rank)

    def subjects_of(self, job: Job) -> frozenset[str]:
        first = file_names.subjects(job.first_key, self.rank_of(job))
        return first.union(*map(file_names.subjects, [*job.keys[1:], *map(basename, job.annexes)]))
