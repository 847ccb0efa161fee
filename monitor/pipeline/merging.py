"""Carries out a `Merge`, in the store and in memory. No file is read for it."""

from collections.abc import Callable, Collection

from msgspec import structs
from sqlalchemy import Connection

from monitor.grouping.job import Job
from monitor.grouping.merges import Reason
from monitor.model.files import FileKind
from monitor.model.run import RunState
from monitor.model.stored import Source
from monitor.model.values import LOSS
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.watched_run import WatchedRun
from monitor.store.runs.writer import Writer
from monitor.store.series import curves
from monitor.tracking import merging

_LOSSES_COMPARED = 200


class KnownRuns:
    """Answers what grouping asks about runs."""

    def __init__(
        self, connection: Connection, registry: RunRegistry, store: Callable[[WatchedRun], None]
    ) -> None:
        self._connection, self._registry, self._store = connection, registry, store

    def state(self, job: Job) -> RunState:
        return self._registry.runs[job.run_id].state

    def has_stopped(self, job: Job) -> bool:
        return self._registry.has_stopped(job)

    def was_read_early(self, job: Job) -> bool:
        return job.run_id in self._registry.read_early

    def losses(self, job: Job, from_step: int, to_step: int) -> list[float]:
        self._store(self._registry.runs[job.run_id])
        steps = {"from_step": from_step, "to_step": to_step, "max_points": _LOSSES_COMPARED}
        found = curves.series(self._connection, job.run_id, LOSS, kept_only=False, **steps)
        return [value for value in found["values"] if isinstance(value, float)] if found else []


def merge_runs(
    connection: Connection,
    writer: Writer,
    absorbed: WatchedRun,
    survivor: WatchedRun,
    sources: Collection[Source],
    reason: Reason,
) -> None:
    """`sources` are the files of both runs."""
    if reason is Reason.NEXT_LAUNCH:
        # This places the earlier launch's errors, before the next launch can be blamed for them.
        survivor.tracker.settle({source.id: source.recent_lines for source in sources})
    survivor.job.take_over(absorbed.job)
    offset = _join_files(absorbed, survivor, reason)
    for run in (absorbed, survivor):
        run.store_findings(connection, writer)
        writer.save_alerts(run.id, run.detectors.take_changes(), history=True)
    writer.merge_runs(absorbed.id, survivor.id, offset)
    survivor.reload_alerts(connection)
    for source in sources:
        source.run_id = survivor.id
    if reason is Reason.PLACEHOLDER:
        return
    survivor.file_notes = absorbed.file_notes | survivor.file_notes
    update = merging.absorb(survivor.state, absorbed.state, offset)
    survivor.apply([update], connection, writer)
    survivor.tracker.update_checkpoints(
        structs.replace(checkpoint, attempt=checkpoint.attempt + offset)
        for name, checkpoint in absorbed.state.checkpoints.items()
        if checkpoint.path is not None or name not in survivor.state.checkpoints
    )


def launch_name(job: Job, folder: str, launch: str) -> str:
    """Two launches may name their logs alike, in folders that are named for their dates."""
    is_apart = folder in job.other_folders and not launch.startswith("/")
    return f"{folder}/{launch}" if is_apart else launch


def _join_files(absorbed: WatchedRun, survivor: WatchedRun, reason: Reason) -> int:
    """Returns how many of the survivor's attempts come before the absorbed run's first."""
    for file in absorbed.state.files.values():
        shows_launches = file.kind is FileKind.LOG or not survivor.job.log_keys
        launch = launch_name(survivor.job, absorbed.job.folder, file.launch)
        relaunch = reason is Reason.NEXT_LAUNCH and shows_launches
        survivor.tracker.join(file.source_id, file.kind, launch, relaunch=relaunch)
        if reason is Reason.NEWEST_LAUNCH:
            joined = survivor.state.files[file.source_id]
            joined.first_attempt = survivor.state.attempt.number
            joined.enter(joined.first_attempt)
    attempts = len(survivor.state.attempts)
    if reason is Reason.SAME_LAUNCH:
        return max(0, attempts - len(absorbed.state.attempts))
    return attempts - 1
