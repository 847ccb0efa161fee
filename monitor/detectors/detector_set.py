"""Runs every detector over one run, and turns what they find into alerts."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import structs

from monitor.detectors.alerts.damping import Damper
from monitor.detectors.alerts.incidents import Incidents, IncidentState
from monitor.detectors.alerts.last_good import Harm
from monitor.detectors.alerts.reconcile import reconcile
from monitor.detectors.base import Detector, Finding, Resolution, Trigger, UnderWay, Verdicts
from monitor.detectors.columns import Readings, Tick
from monitor.detectors.launches.restart_loop import RestartLoop
from monitor.detectors.launches.resume_regression import ResumeRegression
from monitor.detectors.learning.objective import Objective
from monitor.detectors.registry import DETECTORS
from monitor.detectors.rule import UserRule
from monitor.detectors.scaler.frozen_rate import FrozenRate
from monitor.detectors.tuning import Tuning
from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind
from monitor.model.run import Checkpoint, RunState
from monitor.model.signals import (
    Began,
    CheckpointChanged,
    Failed,
    Finished,
    Live,
    Rows,
    Signal,
    Skip,
    Ticks,
)
from monitor.model.state import Parts, unpack

_SHARED_VERSION = 1
"""The version of the state that belongs to no one detector."""
_ABOUT_A_RUNNING_JOB = (Kind.STALL, Kind.SLOWDOWN, Kind.CHECKPOINT_OVERDUE, Kind.TIME_LIMIT_AHEAD)
_CACHED_SHAPES = 64
_DetectorT = TypeVar("_DetectorT", bound=Detector[Any, Any])
_StateT = TypeVar("_StateT")


class _Listeners:
    """For each frequent call, the detectors that have a use for it."""

    def __init__(self, detectors: Sequence[Detector[Any, Any]]) -> None:
        def overriding(method: str) -> list[Detector[Any, Any]]:
            inherited = getattr(Detector, method)
            return [each for each in detectors if getattr(type(each), method) is not inherited]

        self.time, self.moved = overriding("time"), overriding("moved")
        self.watch, self.patience = overriding("watch"), overriding("patience")
        self.read = lru_cache(_CACHED_SHAPES)(
            lambda names: [d for d in detectors if any(name in d.metrics for name in names)]
        )


class DetectorSet:
    def __init__(
        self, tuning: Tuning, alerts: Sequence[Alert] = (), saved: Parts | None = None
    ) -> None:
        self._tuning = tuning
        self._verdicts: Verdicts = []
        self._detectors = [make(getattr(tuning, make.kind), self._verdicts) for make in DETECTORS]
        self._detectors += [UserRule(rule, self._verdicts) for rule in tuning.rules]
        self._listeners = _Listeners(self._detectors)
        self._enabled = {each.key for each in self._detectors if each.settings.enabled}
        self._replayable = {each.key for each in self._detectors if each.replayable}
        self._damper, self._objective = Damper(), Objective()
        self.needs_replay = False
        """Some state was not among the saved parts, and the stored records can rebuild it."""
        state = IncidentState(attempt=max((alert.attempt for alert in alerts), default=1))
        self._incidents = Incidents(alerts, state)
        if saved is not None:
            self._restore(saved)
        for alert in list(self._incidents.firing.values()):
            is_ours = alert.kind is Kind.RULE or alert.kind in Tuning.model_fields
            if is_ours and (alert.kind, alert.subject) not in self._enabled:
                self._incidents.close(alert, "This kind of alert was switched off.")

    @property
    def alerts(self) -> Sequence[Alert]:
        """Oldest first."""
        return self._incidents.alerts

    def observe(self, signals: Sequence[Signal], run: RunState) -> None:
        """`run` is as of the last signal."""
        span: list[Rows | Ticks] = []
        for signal in signals:
            if isinstance(signal, (Rows, Ticks)):
                span.append(signal)
            else:
                self._read(span, run)
                span.clear()
                self._notice(signal, run)
        self._read(span, run)

    def moved(self, silence: float, run: RunState) -> None:
        """Live only: a step or a bar moved after that many seconds."""
        for detector in self._listeners.moved:
            detector.moved(silence, run)
        self._enter_verdicts(run)

    def watch(self, live: Live, run: RunState) -> None:
        """Live only: after every chunk, and when `patience` has run out."""
        self._incidents.state.concluded = False
        for detector in self._listeners.watch:
            detector.watch(live, run)
        self._note_steps(run, patient=True)
        self._enter_verdicts(run)
        self._incidents.refresh_advice(run)

    def patience(self, live: Live, run: RunState) -> float | None:
        """Seconds until `watch` could say anything new unprompted."""
        waits = (detector.patience(live, run) for detector in self._listeners.patience)
        return min((max(wait, 0.0) for wait in waits if wait is not None), default=None)

    def conclude(self, run: RunState) -> None:
        """Nothing more will come: a scan has ended, the log is a day old, or the job is dead."""
        self._incidents.state.concluded = True
        self._note_steps(run)
        self._release(run, everything=True)
        for detector in self._detectors:
            detector.settle(run)
            detector.conclude(run)
        self._enter_verdicts(run)
        if run.attempt.finished or run.attempt.failure:
            self._incidents.resolve(_ABOUT_A_RUNNING_JOB, "The run has ended.")
        self._incidents.refresh_advice(run)

    def replay(
        self,
        batches: Iterable[Sequence[Signal]],
        run: RunState,
        *,
        concluded: bool = False,
    ) -> None:
        """Judges the run's stored values again from the start, and tells nothing twice."""
        fresh = DetectorSet(self._tuning)
        fresh._detectors = [each for each in fresh._detectors if each.replayable]
        fresh._listeners = _Listeners(fresh._detectors)
        for batch in batches:
            fresh.observe(batch, run)
        if concluded:
            fresh.conclude(run)
        elif run.attempt.finished:
            fresh.observe([Finished()], run)
        fresh._note_steps(run, patient=True)
        self.needs_replay = False
        replayable = (each for each in self._detectors if each.replayable)
        for detector, replayed in zip(replayable, fresh._detectors, strict=True):
            detector.state = replayed.state
        self._damper, self._objective = fresh._damper, fresh._objective
        state = self._incidents.state
        state.attempt = max(state.attempt, fresh._incidents.state.attempt)
        reconcile(self._incidents, fresh._incidents, self._replayable)
        self._note_steps(run, patient=True)
        self._incidents.refresh_advice(run)

    def enter(self, finding: Finding, run: RunState) -> None:
        """Raises an alert that comes from no detector."""
        self._incidents.enter(finding, run)

    def annotate(self, alert: Alert, sentence: str, run: RunState, *, alone: bool = False) -> None:
        """Puts the sentence ahead of a firing alert's advice, or with `alone` in its place."""
        self._incidents.annotate(alert, sentence, run, alone=alone)

    def recall_hosts(self, count: Callable[[str], int], run: RunState) -> None:
        """`count` says how many failures of other runs a host was to blame for."""
        self._incidents.recall_hosts(count, run)

    @property
    def has_news(self) -> bool:
        """Whether a change is waiting that is more than a new wording."""
        return any(change.type is not ChangeType.REVISED for change in self._incidents.changes)

    def take_changes(self) -> list[AlertChange]:
        return self._incidents.take_changes()

    def last_good_checkpoint(self, run: RunState) -> Checkpoint | None:
        return self._incidents.state.lineage.last_good(run, self._incidents.harms())

    def spoiled_checkpoints(self, run: RunState) -> set[str]:
        """The names of those that are complete, but that training should not resume from."""
        return self._incidents.state.lineage.spoiled(run, self._incidents.harms())

    def grave_harms(self) -> list[Harm]:
        """What the critical alerts that are firing have done to the weights."""
        return self._incidents.grave_harms()

    def silent_skips(self) -> int | None:
        """Skipped steps that no line reported; None unless the schedule shows them."""
        return self._detector(FrozenRate).state.lag.silent_skips

    def sound_until(self) -> dict[int, int]:
        """For each attempt whose weights were spoiled, the last step before that."""
        # After a bad resume it is the earlier attempt's work that is lost, not this one's.
        present = self._incidents.grave_harms(but=Kind.RESUME_REGRESSION)
        harms = [*self._incidents.state.lineage.past_harms, *present]
        return {h.attempt: h.sound_until for h in sorted(harms, key=lambda h: -h.sound_until)}

    def dump(self) -> Parts:
        """The parts hold the live state, not a copy, since they are saved after every chunk."""
        shared = (self._incidents.state, self._damper, self._objective)
        parts = {type(s).__name__: {"version": _SHARED_VERSION, "state": s} for s in shared}
        return parts | {d.name: {"version": d.version, "state": d.state} for d in self._detectors}

    def _restore(self, saved: Parts) -> None:
        def shared(blank: _StateT) -> _StateT:
            state = unpack(saved, type(blank).__name__, _SHARED_VERSION, type(blank))
            self.needs_replay |= state is None
            return blank if state is None else state

        self._incidents.state = shared(self._incidents.state)
        self._damper, self._objective = shared(self._damper), shared(self._objective)
        for detector in self._detectors:
            state = unpack(saved, detector.name, detector.version, detector.state_type)
            if state is None:
                self.needs_replay |= detector.replayable
            else:
                detector.state = state

    def _detector(self, wanted: type[_DetectorT]) -> _DetectorT:
        return next(each for each in self._detectors if isinstance(each, wanted))

    def _read(self, span: list[Rows | Ticks], run: RunState) -> None:
        """Gives the detectors batches of rows and ticks, and enters their verdicts in order."""
        if not span:
            return
        batches = [rows for rows in span if type(rows) is Rows and rows.steps]
        first = last = self._damper.readings
        then = _as_of(run, self._incidents.state.attempt)
        for rows in batches:
            self._objective.see(rows.metrics, len(rows.steps))
            readings = Readings(rows, last, moving_target=self._objective.moving_target)
            last += len(rows.steps)
            for detector in self._listeners.read(tuple(rows.metrics)):
                detector.read(readings, then)
        for ticks in span:
            if type(ticks) is Ticks and ticks.step:
                for detector in self._listeners.time:
                    detector.time(ticks, then)
        if self._verdicts:
            placed = [
                (_place(trigger, first, batches), verdict) for trigger, verdict in self._verdicts
            ]
            self._verdicts.clear()
            for (position, after), verdict in sorted(placed, key=lambda pair: pair[0]):
                self._damper.readings = position if after else position - 1
                self._release(run)
                self._damper.readings = position
                self._enter(verdict, run)
        self._damper.readings = last
        self._release(run)

    def _notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Began | Failed):
            self._note_steps(run)
        if isinstance(signal, Began):
            then = _as_of(run, signal.attempt - 1)
            for detector in self._detectors:
                detector.restart(then)
            self._enter_verdicts(run)
            self._incidents.state.attempt = signal.attempt
            self._damper, self._objective = Damper(), Objective()
            return
        if isinstance(signal, CheckpointChanged):
            self._incidents.state.lineage.note_checkpoint(signal.checkpoint, run)
            self._incidents.refresh_advice(run)
        elif isinstance(signal, Skip):
            self._damper.readings += 1
            self._incidents.note_progress()
        then = _as_of(run, self._incidents.state.attempt)
        for detector in self._detectors:
            detector.notice(signal, then)
            if isinstance(signal, Finished):
                detector.settle(then)
        self._enter_verdicts(run)
        if isinstance(signal, Finished):
            self._incidents.resolve(_ABOUT_A_RUNNING_JOB, "The run has finished.")

    def _note_steps(self, run: RunState, *, patient: bool = False) -> None:
        """Steps show that a new attempt is training. If `patient`, its first losses are awaited."""
        number = self._incidents.state.attempt
        trained = number <= len(run.attempts) and run.attempts[number - 1].trained
        if not (trained and self._incidents.firing):
            return
        if not (patient and self._detector(ResumeRegression).is_undecided(run)):
            self._incidents.note_progress()

    def _release(self, run: RunState, *, everything: bool = False) -> None:
        for finding in self._damper.release(everything=everything):
            self._incidents.enter(finding, run)

    def _enter_verdicts(self, run: RunState) -> None:
        # A death may complete a loop, which must be known before the crash is sent.
        if any(
            isinstance(verdict, Finding) and verdict.kind is Kind.CRASH
            for _, verdict in self._verdicts
        ):
            later, self._verdicts[:] = self._verdicts[:], []
            self._detector(RestartLoop).count_deaths(self._incidents.state.attempt, run)
            self._verdicts += later
        for _, verdict in self._verdicts:
            self._enter(verdict, run)
        self._verdicts.clear()

    def _enter(self, verdict: Finding | Resolution | UnderWay, run: RunState) -> None:
        if isinstance(verdict, UnderWay):
            self._incidents.note_progress(regressed=verdict.regressed)
            return
        key = verdict.kind, verdict.subject
        if key not in self._enabled:
            return
        admitted = self._damper.admit(verdict) if key in self._replayable else verdict
        if admitted is not None:
            self._incidents.enter(admitted, run)
        if verdict.kind is Kind.CRASH and isinstance(verdict, Finding):
            self._incidents.resolve(_ABOUT_A_RUNNING_JOB, "The job has ended.")


def _as_of(run: RunState, attempt: int) -> RunState:
    """The run without the later attempts that the same chunk, or a replay, may already show."""
    if 0 < attempt < len(run.attempts):
        return structs.replace(run, attempts=run.attempts[:attempt])
    return run


def _place(trigger: Trigger, first: int, batches: list[Rows]) -> tuple[int, int]:
    """The position of the reading that showed it, or of the last one before the tick that did."""
    if isinstance(trigger, Tick):
        earlier = sum((step or 0) < trigger.step for rows in batches for step in rows.steps)
        return first + earlier, trigger.step + 1
    return (first, 1) if trigger is None else (trigger.position, 0)
