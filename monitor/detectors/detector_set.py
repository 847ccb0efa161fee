"""Runs every detector over one run, and enters what they find in its alert book."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import inf
from typing import Any, TypeVar

from monitor.detectors.base import Detector, Finding, News, Passed, Stretch
from monitor.detectors.damping import Damper
from monitor.detectors.frozen_rate import FrozenRate
from monitor.detectors.incidents import BookState, Incidents
from monitor.detectors.objective import Objective
from monitor.detectors.reconcile import reconcile
from monitor.detectors.registry import DETECTORS
from monitor.detectors.stall import Stall
from monitor.detectors.tuning import Tuning
from monitor.model.alerts import Alert, AlertChange, Kind
from monitor.model.run import Checkpoint, RunState
from monitor.model.signals import (
    Began,
    CheckpointChanged,
    Finished,
    Live,
    Record,
    Signal,
    Skip,
    Tick,
)
from monitor.model.state import Parts, pack, unpack
from monitor.model.values import EVAL_LOSS, LOSS

_SHARED_VERSION = 1
"""The version of the state that belongs to no one detector."""
_ABOUT_PACE = (Kind.STALL, Kind.SLOWDOWN, Kind.CHECKPOINT_OVERDUE)
_JUDGED_BY_VALUE = {detector.kind for detector in DETECTORS if detector.judges_values}
_DetectorT = TypeVar("_DetectorT", bound=Detector[Any])
_StateT = TypeVar("_StateT")


class DetectorSet:
    def __init__(
        self, tuning: Tuning, alerts: Sequence[Alert] = (), saved: Parts | None = None
    ) -> None:
        self._tuning = tuning
        self._news: News = []
        self._detectors = {make.__name__: make(tuning, self._news) for make in DETECTORS}
        self._damper, self._objective = Damper(), Objective()
        self.needs_replay = False
        """Some state was not among the saved parts, and the stored records can rebuild it."""
        state = BookState(attempt=max((alert.attempt for alert in alerts), default=1))
        self._book = Incidents(alerts, state)
        if saved is not None:
            self._restore(saved)
        self._off = {kind for kind in Kind if kind in Tuning.model_fields and self._is_off(kind)}
        self._book.resolve(self._off, "This kind of alert was switched off.")

    @property
    def alerts(self) -> Sequence[Alert]:
        """Oldest first."""
        return self._book.alerts

    def observe(self, signals: Sequence[Signal], run: RunState) -> None:
        """`run` is as of the last signal."""
        if self._scan(signals, run):
            return
        for flows, group in groupby(signals, lambda signal: isinstance(signal, Record | Tick)):
            if flows:
                self._scan(list(group), run)
            else:
                for signal in group:
                    self._notice(signal, run)

    def moved(self, silence: float, run: RunState) -> None:
        """Live only: a step or a bar moved after that many seconds."""
        for detector in self._detectors.values():
            detector.moved(silence, run)
        self._enter_news(run)

    def watch(self, live: Live, run: RunState) -> None:
        """Live only: after every chunk, and when `patience` has run out."""
        self._note_steps(run)
        for detector in self._detectors.values():
            detector.watch(live, run)
        self._enter_news(run)

    def patience(self, live: Live, run: RunState) -> float | None:
        """Seconds until `watch` could say anything new unprompted."""
        waits = (detector.patience(live, run) for detector in self._detectors.values())
        return min((max(wait, 0.0) for wait in waits if wait is not None), default=None)

    def conclude(self, run: RunState) -> None:
        """Nothing more will come: a scan's end, a day-old log, a dead job."""
        self._note_steps(run)
        for finding in self._damper.release(everything=True):
            self._book.enter(finding, run)
        for detector in self._detectors.values():
            detector.settle(run)
            detector.conclude(run)
        self._enter_news(run)
        if run.attempt.finished or run.attempt.failure:
            self._book.resolve(_ABOUT_PACE, "The run has ended.")
        self._book.refresh_advice(run)

    def replay(
        self, batches: Iterable[Sequence[Signal]], run: RunState, *, concluded: bool = False
    ) -> None:
        """Judge the run's stored values again from the start, telling nothing twice."""
        fresh = DetectorSet(self._tuning)
        fresh._detectors = {name: d for name, d in fresh._detectors.items() if d.judges_values}
        for batch in batches:
            fresh.observe(batch, run)
        if concluded:
            fresh.conclude(run)
        elif run.attempt.finished:
            fresh.observe([Finished()], run)
        fresh._note_steps(run)
        self.needs_replay = False
        for name, detector in fresh._detectors.items():
            self._detectors[name].state = detector.state
        self._damper, self._objective = fresh._damper, fresh._objective
        self._book.state.attempt = max(self._book.state.attempt, fresh._book.state.attempt)
        reconcile(self._book, fresh._book, _JUDGED_BY_VALUE)
        self._note_steps(run)
        self._book.refresh_advice(run)

    def take_changes(self) -> list[AlertChange]:
        return self._book.take_changes()

    def last_good_checkpoint(self, run: RunState) -> Checkpoint | None:
        return self._book.last_good_checkpoint(run)

    def silent_skips(self) -> int | None:
        """Skipped steps that no line reported; None unless the schedule shows them."""
        return self._detector(FrozenRate).state.lag.silent_skips

    def stalled_seconds(self) -> float:
        """By the log's own clock."""
        return self._detector(Stall).state.stalled_seconds

    def dump(self) -> Parts:
        shared = (self._book.state, self._damper, self._objective)
        return {type(state).__name__: pack(_SHARED_VERSION, state) for state in shared} | {
            name: pack(detector.version, detector.state)
            for name, detector in self._detectors.items()
        }

    def _restore(self, saved: Parts) -> None:
        def shared(blank: _StateT) -> _StateT:
            state = unpack(saved, type(blank).__name__, _SHARED_VERSION, type(blank))
            self.needs_replay |= state is None
            return blank if state is None else state

        self._book.state = shared(self._book.state)
        self._damper, self._objective = shared(self._damper), shared(self._objective)
        for name, detector in self._detectors.items():
            state = unpack(saved, name, detector.version, detector.blank)
            if state is None:
                self.needs_replay |= detector.judges_values
            else:
                detector.state = state

    def _is_off(self, kind: Kind) -> bool:
        return not getattr(self._tuning, kind).enabled

    def _detector(self, wanted: type[_DetectorT]) -> _DetectorT:
        detector = self._detectors[wanted.__name__]
        assert isinstance(detector, wanted)
        return detector

    def _scan(self, signals: Sequence[Signal], run: RunState) -> bool:
        """False, with nothing done, unless they are all Records and Ticks."""
        records = [signal for signal in signals if type(signal) is Record]
        ticks = [signal for signal in signals if type(signal) is Tick]
        if len(records) + len(ticks) < len(signals):
            return False
        if (index := self._objective.shows_at(signals)) is not None:
            self._scan(signals[:index], run)
            self._objective.moving_target = True
            return self._scan(signals[index:], run)
        losses = [r for r in records if (loss := r.metrics.get(LOSS)) and -inf < loss < inf]
        evaluations = [record for record in records if EVAL_LOSS in record.metrics]
        stretch = Stretch(
            signals, records, ticks, losses, evaluations, self._objective.moving_target
        )
        for detector in self._detectors.values():
            detector.scan(stretch, run)
        if self._news or self._damper.holding or self._book.awaits_progress():
            self._enter_in_order(signals, run)
        else:
            self._damper.readings += len(records)
        return True

    def _notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Began):
            for detector in self._detectors.values():
                detector.restart(signal, run)
            self._enter_news(run)
            self._book.state.attempt = signal.attempt
            self._damper, self._objective = Damper(), Objective()
            return
        if isinstance(signal, CheckpointChanged):
            self._book.state.lineage.note_checkpoint(signal.checkpoint, run)
            self._book.refresh_advice(run)
        elif isinstance(signal, Skip):
            self._damper.readings += 1
            self._book.note_progress()
        for detector in self._detectors.values():
            detector.notice(signal, run)
            if isinstance(signal, Finished):
                detector.settle(run)
        self._enter_news(run)
        if isinstance(signal, Finished):
            self._book.resolve(_ABOUT_PACE, "The run has finished.")

    def _note_steps(self, run: RunState) -> None:
        # Some logs give steps with no clock and no metric, and so no signal.
        if run.attempt.trained and run.attempt.number == self._book.state.attempt:
            self._book.note_progress()

    def _enter_in_order(self, signals: Sequence[Signal], run: RunState) -> None:
        shown: defaultdict[int, list[Finding | Passed]] = defaultdict(list)
        for signal, news in self._news:
            shown[id(signal)].append(news)
        self._news.clear()
        awaited, holding = self._book.awaits_progress(), self._damper.holding
        for signal in signals:
            self._damper.readings += type(signal) is Record
            if awaited and (not isinstance(signal, Record) or LOSS in signal.metrics):
                self._book.note_progress()
                awaited = False
            for news in shown.get(id(signal), ()):
                self._enter(news, run)
                holding = self._damper.holding
            for finding in self._damper.release() if holding else ():
                self._book.enter(finding, run)

    def _enter_news(self, run: RunState) -> None:
        for _, news in self._news:
            self._enter(news, run)
        self._news.clear()

    def _enter(self, news: Finding | Passed, run: RunState) -> None:
        if news.kind in self._off:
            return
        admitted = self._damper.admit(news) if news.kind in _JUDGED_BY_VALUE else news
        if admitted is not None:
            self._book.enter(admitted, run)
        if news.kind is Kind.CRASH and isinstance(news, Finding):
            self._book.resolve(_ABOUT_PACE, "The job has crashed.")
