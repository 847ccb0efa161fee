"""One run in memory: its tracker and its detectors, saved and restored together."""

import json
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import partial

from msgspec import Struct, structs
from sqlalchemy import Connection

from monitor.detectors.detector_set import DetectorSet
from monitor.detectors.tuning import Tuning
from monitor.grouping.job import Job
from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind
from monitor.model.events import Cause
from monitor.model.files import Note
from monitor.model.run import Status
from monitor.model.secrets import mask
from monitor.model.signals import Rows
from monitor.model.state import Parts, pack, unpack
from monitor.model.stored import Place, RunSummary, SavedRun
from monitor.model.values import dump_state
from monitor.pipeline import history
from monitor.pipeline.followed_file import FollowedFile
from monitor.store.runs import recall
from monitor.store.runs.writer import Writer
from monitor.tracking import accounting, dicts, merging, overview
from monitor.tracking.causes import ROUTINE
from monitor.tracking.state import OVERFLOWS, TrackerState
from monitor.tracking.tracker import Tracker
from monitor.tracking.update import Update

# Raise a version when that state changes its meaning, and convert the old state in a migration.
GROUPING_VERSION = 2
TRACKER_VERSION = 2
RUN_VERSION = 1

REBUILT = Note(
    "state_rebuilt",
    "This run's saved state was damaged, so it was rebuilt from the stored records. "
    "Steps and attempts since then may be off.",
    "`trainmon scan` reads the run's logs afresh.",
)

log = logging.getLogger(__name__)


class End(StrEnum):
    """Why no more is expected of the newest attempt."""

    AT_REST = "at_rest"
    JOB_GONE = "job_gone"


class _OwnState(Struct):
    end: End | None = None
    file_notes: dict[str, list[Note]] = {}


class WatchedRun:
    def __init__(
        self, place: Place, job: Job, state: TrackerState, tuning: Tuning, detectors: DetectorSet
    ) -> None:
        self.id, self.place, self.job, self.state = job.run_id, place, job, state
        self.tracker, self.tuning, self.detectors = Tracker(state), tuning, detectors
        self.end: End | None = None
        self.file_notes: dict[str, list[Note]] = {}
        self._unstored: list[Update] = []
        self._found_in_history: list[AlertChange] = []
        """By a detector or rule that is new since the run was saved. None of it is news."""
        self._changes_records = False
        """Its records have changed since the last save, or must before it is judged further."""
        self.unsaved_files: set[FollowedFile] = set()
        self.moved_at = 0.0
        """When a file that was read since the last save was written."""
        self.saved_at = -math.inf
        """On the monotonic clock."""
        self._has_moved = False
        self.announce_history = False
        """The next save sends what was found at start-up and is still firing."""
        self.is_newborn = False
        """All its files appeared under our eyes, so its start is news even if it is past."""
        self.is_own_job = False
        """`trainmon run` started it."""
        self.history_is_news = False
        """Its job began under our eyes, so what its logs held when they were found needs action."""
        self.is_told_elsewhere = False
        """The job's own `trainmon run` sends its messages, so ours are only stored."""
        self.next_tuning: Tuning | None = None
        """That of its new name. The next save takes it up, once the alerts' changes are stored."""
        self._saved_status = Status.STARTING
        self._saved_stage = self.state.restarts.stage

    @classmethod
    def new(cls, place: Place, job: Job, name: str, tuning: Tuning) -> "WatchedRun":
        return cls(place, job, TrackerState(name), tuning, DetectorSet(tuning))

    @classmethod
    def restore(cls, connection: Connection, saved: SavedRun, tuning: Tuning) -> "WatchedRun":
        parts = _parts(saved.state)
        job = unpack(parts, "grouping", GROUPING_VERSION, Job)
        tracker = unpack(parts, "tracker", TRACKER_VERSION, TrackerState)
        own = unpack(parts, "run", RUN_VERSION, _OwnState) or _OwnState()
        if saved.state and (job is None or tracker is None):
            log.warning("run %d: its saved state is damaged; rebuilding it", saved.id)
            own.file_notes[""] = [REBUILT]
        job = job or Job.from_stored_key(saved.id, saved.place.folder, saved.key)
        job.run_id = saved.id
        tracker = tracker or history.rebuild(connection, saved)
        detectors = DetectorSet(tuning, saved.alerts, parts.get("detectors", {}))
        run = cls(saved.place, job, tracker, tuning, detectors)
        run.end, run.file_notes = own.end, own.file_notes
        run.state.checkpoints = {c.name: c for c in saved.checkpoints}
        run._saved_status = saved.summary.status if saved.summary else Status.STARTING
        if detectors.needs_replay:
            run._replay(connection)
            run._found_in_history = detectors.take_changes()
        return run

    @property
    def status(self) -> Status:
        attempt, end = self.state.attempt, self.end
        crashed = any(alert.firing and alert.kind is Kind.CRASH for alert in self.detectors.alerts)
        cause = attempt.failure and attempt.failure.cause
        if cause is Cause.CANCELLED:
            return Status.FINISHED if attempt.finished else Status.CANCELLED
        if attempt.successor is not None and cause in (None, *ROUTINE) and not attempt.finished:
            return Status.UNFINISHED if end else Status.STARTING
        if attempt.failure and (end or attempt.failure.final or crashed):
            return Status.FAILED
        if attempt.finished:
            return Status.FINISHED
        if end:
            return Status.UNFINISHED
        if self.is_firing(Kind.STALL):
            return Status.STALLED
        under_way = attempt.trained or attempt.step or OVERFLOWS in attempt.counts
        return Status.RUNNING if under_way else Status.STARTING

    def is_firing(self, kind: Kind) -> bool:
        attempt = self.state.attempt.number
        return any(
            a.firing and a.kind is kind and a.attempt == attempt for a in self.detectors.alerts
        )

    def settle(self, files: Sequence[FollowedFile]) -> None:
        sources = (file.source for file in files if file.source is not None)
        self.tracker.settle({source.id: source.recent_lines for source in sources})

    def conclude(self, end: End) -> None:
        self.tracker.conclude()
        self._judge(self.tracker.take())
        self.end = end
        self.detectors.conclude(self.state)

    def reload_alerts(self, connection: Connection) -> None:
        """After another run's alerts have become this one's."""
        alerts = recall.alerts(connection, [self.id])[self.id]
        self.detectors = DetectorSet(self.tuning, alerts, self.detectors.dump())

    def apply(self, updates: Iterable[Update], connection: Connection, writer: Writer) -> None:
        """The detectors get each update at once. Storing waits, unless a replay needs the rows."""
        for update in updates:
            self._judge(update)
            if update.replay:
                self.store(connection, writer)

    def judge(self, connection: Connection, writer: Writer) -> bool:
        """Judges what the tracker has made since the last call. Returns whether the run moved."""
        self._judge(self.tracker.take())
        if self._changes_records:
            self.store(connection, writer)
        has_moved, self._has_moved = self._has_moved, False
        return has_moved

    def store_findings(self, connection: Connection, writer: Writer) -> None:
        self.judge(connection, writer)
        self.store(connection, writer)

    @property
    def must_save(self) -> bool:
        """Whether more has happened since the last save than that readings came."""
        is_news = self.announce_history or self.is_newborn or self.detectors.has_news
        is_new_stage = self.state.restarts.stage is not self._saved_stage
        is_new_status = self.status is not self._saved_status
        return is_news or is_new_stage or is_new_status or self._changes_records

    def _judge(self, update: Update) -> None:
        if update.signals:
            self.detectors.observe(update.signals, self.state)
        if update.stepped:
            self.end = None
        self._has_moved |= update.stepped or update.moved
        self._changes_records |= bool(update.replay or update.recount or update.corrections)
        self._unstored.append(update)

    def store(self, connection: Connection, writer: Writer) -> None:
        self._changes_records = True
        found, self._found_in_history = self._found_in_history, []
        writer.save_alerts(self.id, found, history=True)
        updates, self._unstored = self._unstored, []
        rows: list[Rows] = []
        for update in updates:
            rows += update.rows
            for correction in update.corrections:
                writer.add_rows(self.id, rows)
                rows = []
                writer.rewrite_records(self.id, correction.edit, correction.source_id)
        writer.add_rows(self.id, rows)
        writer.add_events(self.id, [event for update in updates for event in update.events])
        writer.save_checkpoints(self.id, [c for u in updates for c in u.checkpoints.values()])
        for number, step in (item for update in updates for item in update.resumed_from.items()):
            writer.note_resume(self.id, number, step)
        replay = any(update.replay for update in updates)
        for number in sorted({number for update in updates for number in update.recount}):
            attempt = self.state.attempts[number - 1]
            replay |= writer.recount(self.id, number, dicts.begin_recount(attempt))
            dicts.end_recount(attempt)
        if replay:
            self._replay(connection)

    def save(self, writer: Writer, *, is_history: bool) -> None:
        self._mark_spoiled(writer)
        self.detectors.recall_hosts(partial(writer.failures_blamed_on, but_run=self.id), self.state)
        summary = self._summary()
        writer.save_run(self.id, summary, self._dump())
        changes = self.detectors.take_changes()
        before = Status.STARTING if self.is_newborn else self._saved_status
        is_news, self.is_newborn = self.is_newborn or not is_history, False
        if self.is_told_elsewhere:
            is_history, is_news, self.announce_history = True, False, False
        if is_news and before is Status.STARTING is not summary.status:
            writer.announce_run(self.id, ChangeType.RUN_STARTED)
        shown = () if is_history else changes
        for change in shown:
            _tell_the_terminal(summary.name, change.type, change.alert)
        if changes:
            writer.save_alerts(self.id, changes, history=is_history)
        if self.announce_history and (firing := [a for a in self.detectors.alerts if a.firing]):
            writer.announce_firing(self.id, history=not self.history_is_news)
            for alert in firing:
                if all(each.alert.number != alert.number for each in shown):
                    _tell_the_terminal(summary.name, ChangeType.FIRING, alert)
        if is_news and summary.status is Status.FINISHED is not before:
            writer.announce_run(self.id, ChangeType.RUN_FINISHED)
        self._saved_status, self._saved_stage = summary.status, self.state.restarts.stage
        self._changes_records = self.announce_history = False
        self.moved_at, self.saved_at = 0.0, time.monotonic()
        if self.next_tuning is not None:
            self.tuning, self.next_tuning = self.next_tuning, None
            self.detectors = DetectorSet(self.tuning, self.detectors.alerts, self.detectors.dump())

    def _mark_spoiled(self, writer: Writer) -> None:
        spoiled = self.detectors.spoiled_checkpoints(self.state)
        changed = {
            name: structs.replace(checkpoint, spoiled=name in spoiled)
            for name, checkpoint in self.state.checkpoints.items()
            if checkpoint.spoiled != (name in spoiled)
        }
        self.state.checkpoints |= changed
        writer.save_checkpoints(self.id, list(changed.values()))

    def _replay(self, connection: Connection) -> None:
        signals = self.tracker.retrace(
            history.signals(connection, self.id, len(self.state.attempts))
        )
        concluded = self.end is not None
        self.detectors.replay(signals, self.state, concluded=concluded)

    def _dump(self) -> str:
        # Checkpoints have their own table, and would make this text grow with the run.
        tracker = structs.replace(self.state, checkpoints={})
        parts = {
            "grouping": pack(GROUPING_VERSION, self.job),
            "tracker": {"version": TRACKER_VERSION, "state": tracker},
            "run": pack(RUN_VERSION, _OwnState(self.end, self.file_notes)),
            "detectors": self.detectors.dump(),
        }
        return dump_state(parts)

    def _summary(self) -> RunSummary:
        state, status, attempt = self.state, self.status, self.state.attempt
        last_good = self.detectors.last_good_checkpoint(state)
        file_notes = [note for notes in self.file_notes.values() for note in notes]
        return RunSummary(
            name=state.name,
            status=status,
            job=state.job,
            moved_at=self.moved_at or None,
            cause=attempt.failure.cause if attempt.failure and status is Status.FAILED else None,
            attempt=attempt.number,
            step=attempt.resumed_from if attempt.step is None else attempt.step,
            total_steps=overview.total_steps(state),
            seconds_per_step=state.seconds_per_step,
            overflows=state.overflows,
            silent_skips=self.detectors.silent_skips(),
            loss_scale=state.loss_scale,
            config=state.config,
            last_good_checkpoint=last_good.name if last_good else None,
            timeline=accounting.timeline(
                self.state, self.detectors.alerts, self.detectors.sound_until()
            ),
            notes=tuple(dict.fromkeys(overview.notes(self.state, file_notes))),
        )


def renumber_sources(state: str, ids: Mapping[int, int]) -> str:
    """Gives a run's saved state the ids that its files have in another database."""
    parts = dict(_parts(state))
    if job := unpack(parts, "grouping", GROUPING_VERSION, Job):
        job.losses.source_id = ids.get(job.losses.source_id or 0)
        parts["grouping"] = pack(GROUPING_VERSION, job)
    if tracker := unpack(parts, "tracker", TRACKER_VERSION, TrackerState):
        merging.renumber_sources(tracker, ids)
        parts["tracker"] = pack(TRACKER_VERSION, tracker)
    return json.dumps(parts)


def _parts(text: str) -> Parts:
    try:
        parts = json.loads(text)
    except ValueError:
        return {}
    return parts if isinstance(parts, dict) else {}


def _tell_the_terminal(run_name: str, change: ChangeType, alert: Alert) -> None:
    if change is ChangeType.RESOLVED:
        log.info("%s: %s resolved. %s", run_name, alert.kind, alert.resolution or "")
    elif change is not ChangeType.REVISED:
        log.warning("%s: %s (%s): %s", run_name, alert.kind, alert.severity, mask(alert.summary))
