"""Follows the files that nobody named: the logs of SLURM's jobs, and their output folders."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from itertools import filterfalse

from monitor import state_folder
from monitor.grouping.job import MAX_OUTPUTS, Job
from monitor.model.errors import TrainmonError
from monitor.model.jobs import JobReport
from monitor.model.paths import is_within, lineage
from monitor.pipeline.registry import RunRegistry
from monitor.sources.follower import Follower
from monitor.sources.jobs import JobWatcher
from monitor.sources.jobs.queue import LAUNCH_FAILED
from monitor.sources.jobs.slurm import SlurmJob

PRUNE_SECONDS = 86400.0
"""A path that nothing needs stays watched for at least this long, in case a last write is late."""


class JobFiles:
    def __init__(self, follower: Follower, watcher: JobWatcher) -> None:
        self._follower, self._watcher = follower, watcher
        self._followed: set[str] = set()
        self._unneeded: set[str] = set()
        """Those that no run used at the last pruning, and that no job has named since."""
        self._pruned_at = 0.0
        self._jobs: list[SlurmJob] = []
        self.output_folders: set[str] = set()

    def follow_queue(self, registry: RunRegistry, reports: Mapping[int, JobReport]) -> None:
        """`reports` tell of the jobs of the runs that have changed since the last call."""
        if not self._watcher.follows_queue:
            return
        if (jobs := self._watcher.scheduled.jobs) is not self._jobs:
            self._jobs = jobs
            for job in jobs:
                has_no_log = job.state == "FAILED" and job.exit_code == LAUNCH_FAILED
                self.follow(_stand_in_log(job) if has_no_log else job.outputs)
        for run_id, report in reports.items():
            if (run := registry.runs.get(run_id)) and report.folder:
                if _adopt_outputs(run.job, report):
                    registry.update(run.job)
                self.follow_outputs(report.folder, run.job.outputs)

    def follow(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._unneeded.discard(path)
            if path not in self._followed:
                self._followed.add(path)
                self._follower.add(path)

    def follow_outputs(self, working_folder: str, outputs: Iterable[str]) -> None:
        """Not the working folder itself, which holds much that is not this job's."""
        for output in outputs:
            folder = os.path.normpath(os.path.join(working_folder, output))
            if not is_within(working_folder, folder):
                self.output_folders.add(folder)
                self.follow([folder])

    def prune(self, registry: RunRegistry, now: float) -> set[str]:
        """Returns the paths to stop watching. Call it only when all that was found is read.

        A job in the queue names its paths at each poll, so one that is requeued keeps them.
        """
        if not self._watcher.follows_queue or now < self._pruned_at + PRUNE_SECONDS:
            return set()
        runs = registry.runs.values()
        paths = [file.path for run in runs for file in registry.files_of(run.id)]
        paths += [each.path for run in runs for each in run.state.checkpoints.values() if each.path]
        unused = self._followed.difference(*map(lineage, paths))
        dropped = set(filterfalse(self._follower.is_blocked, unused & self._unneeded))
        self._unneeded, self._pruned_at = unused - dropped, now
        self._followed -= dropped
        self.output_folders -= dropped
        return dropped


def _adopt_outputs(job: Job, report: JobReport) -> bool:
    """Treats the folders in a job's script as if its log had named them. Whether any is new."""
    folder = report.folder or "/"
    new = [each for each in report.saves_to if each not in job.outputs]
    new = [each for each in new if not is_within(folder, each)]
    known, job.outputs = job.outputs, [*job.outputs, *new][:MAX_OUTPUTS]
    return job.outputs != known


def _stand_in_log(job: SlurmJob) -> list[str]:
    """A run needs a file, so a job whose own could not be made gets an empty one."""
    with contextlib.suppress(OSError, TrainmonError):
        path = state_folder.folder("unlaunched") / f"slurm-{job.id}.log"
        if not path.exists():
            path.touch()
            os.utime(path, (job.ends or job.submitted,) * 2)
        return [str(path)]
    return []
