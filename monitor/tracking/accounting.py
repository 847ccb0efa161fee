"""Gives every second of a run to one part of its timeline. This is done anew at each save, since a
later NaN or restart changes what earlier steps were worth.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from monitor.model.alerts import Alert, Kind
from monitor.model.events import Cause, Phase
from monitor.model.run import Attempt, RunState
from monitor.model.timeline import Span, Timeline, added
from monitor.tracking.endings import TEARDOWN_SECONDS
from monitor.tracking.state import AttemptState, TrackerState
from monitor.tracking.timesheet import Pause, is_stall

_LONGEST_GAP = 90 * 86400.0
"""Timestamps further apart are of two clocks, such as one that leaves out the year."""
_LONGEST_STARTUP = 1800.0
_ZONE_SECONDS = 1800
_SHORTEST_BY_FILES = 10.0
"""Files' times say little of a log with no clock until it has been watched this long."""
_WALL_NOISE = 1.0
_ENDS_OF_A_HANG = (Cause.NCCL, Cause.KILLED, Cause.TIME_LIMIT, Cause.PREEMPTED, Cause.CANCELLED)
_MAX_RESTARTS = 100
_SPAN_SHARE = 0.1
"""Neighbouring spans are merged while they are shorter than this share of their age."""


def timeline(
    run: TrackerState, alerts: Iterable[Alert], sound_until: Mapping[int, int]
) -> Timeline:
    """`sound_until` gives, by attempt, the last step before its weights were spoiled."""
    stalls = [alert for alert in alerts if alert.kind is Kind.STALL]
    accounts, redone_from = [], math.inf
    for attempt in reversed(run.attempts):
        if attempt.finished and not redone_from:
            redone_from = math.inf  # What starts from scratch after a finish is new work.
        kept_until = min(redone_from, sound_until.get(attempt.number, math.inf))
        stalled_at = {alert.step for alert in stalls if alert.attempt == attempt.number}
        accounts.append(_Account(run, attempt, kept_until, stalled_at))
        if (origin := accounts[-1].origin) is not None:
            redone_from = min(redone_from, origin)
    accounts.reverse()
    trained = [account for account in accounts if account.attempt.trained]
    spans, first_spans, gpus = list(run.earlier_time), [], run.config.gpus
    for before, account in zip([None, *accounts], accounts, strict=False):
        attempt = account.attempt
        gpus = (attempt.job and attempt.job.gpus) or gpus
        if before is not None:
            gap = account.gap_after(before)
            is_held = gap.stalls or _is_one_job(before.attempt, attempt) or run.restarts.count
            spans.append(_charged(gap, gap.seconds if is_held else 0, gpus))
        first_spans.append(len(spans))
        is_restart = before is not None or bool(attempt.failure and not attempt.trained)
        spans += (
            _charged(span, span.stalls + span.lost + span.waiting + span.startup * is_restart, gpus)
            for span in account.spans
        )
    has_clock = run.earlier_time or not trained or any(each.has_clock for each in trained)
    until = next(filter(None, (account.sheet.closed for account in reversed(accounts))), None)
    restarts = (
        account.sheet.opened or until - sum(span.seconds for span in spans[first:])
        for account, first in list(zip(accounts, first_spans, strict=True))[1:][-_MAX_RESTARTS:]
        if until
    )
    return Timeline(_merged(spans) if has_clock else (), until, gpus, tuple(restarts))


class _Account:
    """One attempt's spans: its start-up, its steps and pauses, and what followed the last step."""

    def __init__(
        self, run: RunState, attempt: AttemptState, kept_until: float, stalled_at: set[int | None]
    ) -> None:
        self.attempt, self.sheet, self._run = attempt, attempt.timesheet, run
        self._kept_until, self._stalled_at = kept_until, stalled_at
        self._ends_stalled = (attempt.step if attempt.trained else None) in stalled_at
        self._ended = self._last_own_line()
        self.origin, self._is_timed, self.has_clock = self.sheet.origin, False, False
        if attempt.trained:
            self.spans = list(self._training())
        else:
            seconds = max(_gap(attempt.times.began, self._ended), self._wall_seconds())
            self.spans = [Span(stalls=seconds) if stalled_at else Span(startup=seconds)]
        self.seconds = added(self.spans).seconds

    def gap_after(self, before: "_Account") -> Span:
        if self.attempt.trained and not self._is_timed:
            return Span()
        start, start_before = self._start(), before._start()
        seconds = _gap(start_before, start) - before.seconds
        is_logged = bool(_gap(start_before, start)) and not self.sheet.is_launch_known
        if not is_logged and self.sheet.closed and before.sheet.closed:
            seconds = _significant(self.sheet.closed - self.seconds - before.sheet.closed)
        # Nothing has shown when a hung job ended, so it is taken to have hung until the next began.
        is_hung = before._ends_stalled and before.attempt.failure is None
        return Span(**{"stalls" if is_hung else "waiting": max(seconds, 0.0)})

    def _start(self) -> float | None:
        """In log time."""
        return self.sheet.began or (self._ended and self._ended - self.seconds)

    def _last_own_line(self) -> float | None:
        """In log time. The next launch may print dated lines before it is recognised."""
        attempt, times = self.attempt, self.attempt.times
        if attempt is self._run.attempt:
            return times.ended
        if errors := [each.at for each in (attempt.failure, *attempt.failures) if each and each.at]:
            return max(errors)
        last = times.last_step or times.began
        is_tidying = attempt.failure is None and _gap(last, times.ended) < TEARDOWN_SECONDS
        return times.ended if is_tidying else last

    def _wall_seconds(self) -> float:
        return _significant(_gap(self.sheet.opened, self.sheet.closed))

    def _training(self) -> Iterator[Span]:
        sheet, times, timed = self.sheet, self.attempt.times, self.sheet.seconds_timed
        startup, tail = sheet.startup, self._without_zones(_gap(times.last_step, self._ended))
        untimed = max(0.0, _gap(times.began, times.last_step) - startup - timed)
        loading = min(untimed, max(0.0, _gap(times.began, times.first_step) - startup))
        startup, untimed = startup + loading, max(untimed - loading, _significant(sheet.lag))
        is_logged = bool(timed and not sheet.is_timed_by_files) or untimed > sheet.lag
        self._is_timed = timed + untimed > 0
        self.has_clock = is_logged or (
            self._is_timed and self._wall_seconds() >= _SHORTEST_BY_FILES
        )
        if sheet.first_tick and sheet.closed:
            first_tick = min(sheet.first_tick, self._first_tick_by_checkpoints())
            tail = max(tail, _significant(sheet.closed - first_tick - timed - untimed))
            startup = max(startup, _significant(self._wall_seconds() - timed - untimed - tail))
        if times.last_step is None:
            # The steps have no timestamps, so these seconds may lie before them or after.
            unplaced = self._without_zones(_gap(times.began, self._ended) - startup - timed - tail)
            unplaced = max(0.0, unplaced - untimed)
            if self._has_hung() or unplaced > _LONGEST_STARTUP:
                tail += unplaced
            else:
                startup += unplaced
        yield from self._opening(startup)
        yield from self._steps(untimed)
        yield from self._ending(tail)

    def _first_tick_by_checkpoints(self) -> float:
        """At rest, only its checkpoints' times show how long a job had hung when it was ended."""
        sheet, attempt = self.sheet, self.attempt
        may_have_hung = attempt.failure and attempt.failure.cause in _ENDS_OF_A_HANG
        if sheet.last_live_progress or not may_have_hung:
            return math.inf
        own = (each for each in self._run.checkpoints.values() if each.attempt == attempt.number)
        step, saved = max(((c.step or 0, c.modified) for c in own if c.modified), default=(0, 0))
        if not sheet.curve or not sheet.curve[0][0] < step <= sheet.curve[-1][0]:
            return math.inf
        stepping = sheet.seconds_to(step)
        paused = sum(pause.seconds for pause in sheet.pauses if pause.after <= step)
        paused += sheet.other_pauses.seconds * stepping / (sheet.curve[-1][1] or 1)
        return saved - stepping - paused

    def _opening(self, seconds: float) -> Iterator[Span]:
        """The first line that has a time may come only after many steps."""
        sheet = self.sheet
        if sheet.curve and sheet.stride:
            first = sheet.curve[0][0]
            pace = sheet.curve[-1][1] / max(1, sheet.curve[-1][0] - first)
            origin = self.attempt.resumed_from or 0
            if self.attempt.resumed_from is None and (first * pace > 2 * seconds):
                origin = max(0, first - sheet.stride)
            self.origin = origin
            stepping = min(seconds, max(0, first - origin) * pace)
            yield Span(startup=seconds - stepping)
            yield from self._kept_and_lost(origin, first, stepping)
        else:
            yield Span(startup=seconds)

    def _steps(self, untimed: float) -> Iterator[Span]:
        sheet, reached = self.sheet, self.attempt.step or 0
        if not sheet.curve or not (stepping := sheet.curve[-1][1]):
            yield from self._kept_and_lost(self.origin or 0, reached, untimed)
            return
        first, last = sheet.curve[0][0], sheet.curve[-1][0]
        newest = min(untimed, max(0, reached - last) * sheet.step_seconds)
        others = sheet.other_pauses + Span(**{self._part_of_untimed(): untimed - newest})
        stops = {pause.after for pause in sheet.pauses}
        kept_until = [self._kept_until] if first < self._kept_until < last else []
        start: float = first
        for stop in sorted({*stops, *kept_until, last}):
            share = (sheet.seconds_to(stop) - sheet.seconds_to(start)) / stepping
            span = (others + Span(steps=stepping)) * share
            yield span if stop <= self._kept_until else _as_lost(span)
            for pause in (each for each in sheet.pauses if each.after == stop):
                span = Span(**{self._part_of(pause): pause.seconds})
                yield span if stop < self._kept_until else _as_lost(span)
            start = stop
        yield from self._kept_and_lost(last, reached, newest)

    def _kept_and_lost(self, start: int, stop: int, seconds: float) -> Iterator[Span]:
        """Steps that took even times, parted into the kept and the lost."""
        share = float(stop <= self._kept_until)
        if start < self._kept_until < stop:
            share = (self._kept_until - start) / (stop - start)
        yield Span(steps=seconds * share)
        yield Span(lost=seconds * (1 - share))

    def _part_of(self, pause: Pause) -> str:
        if pause.holds_any(self._stalled_at) or self.sheet.is_overlong(pause):
            return "stalls"
        part = pause.part(self._run, self.sheet.step_seconds)
        saves = (each.step for each in self._run.checkpoints.values())
        return "saves" if part in ("steps", "stalls") and pause.holds_any(saves) else part

    def _part_of_untimed(self) -> str:
        stalls = len(self._stalled_at) - self._ends_stalled - (None in self._stalled_at)
        if stalls > sum(pause.holds_any(self._stalled_at) for pause in self.sheet.pauses):
            return "stalls"
        return "evaluation" if self.sheet.evaluation else "steps"

    def _ending(self, seconds: float) -> Iterator[Span]:
        """What followed its last step."""
        attempt, sheet = self.attempt, self.sheet
        is_newest = attempt is self._run.attempt
        phase = self._run.phase if is_newest else sheet.last_phase
        unlogged = sheet.step_seconds * (1 if sheet.has_bar else sheet.stride)
        if self._has_hung() and not attempt.finished:
            yield Span(stalls=seconds)
        elif phase is Phase.EVALUATING:
            yield Span(evaluation=seconds)
        elif phase is Phase.SAVING or attempt.finished or attempt.stopped_early:
            evaluation = sheet.evaluation_after(attempt.step or 0)
            evaluating = evaluation.share_of(seconds) if evaluation else 0.0
            yield Span(evaluation=evaluating, saves=seconds - evaluating)
        elif is_newest and attempt.failure is None:
            yield Span(steps=seconds) if self._kept_until == math.inf else Span(lost=seconds)
        elif is_stall(seconds - unlogged, sheet.step_seconds):
            yield Span(stalls=seconds)
        elif len(self._run.attempts) == 1:
            yield Span(lost=seconds)
        else:
            # The steps since its last line went down with the job, which then took time to die.
            yield Span(lost=min(seconds, unlogged), waiting=max(0.0, seconds - unlogged))

    def _has_hung(self) -> bool:
        failure = self.attempt.failure
        return self._ends_stalled or (failure is not None and failure.cause is Cause.NCCL)

    def _without_zones(self, seconds: float) -> float:
        """A scheduler's last line may be in another zone, which adds whole half hours."""
        rest = seconds % _ZONE_SECONDS
        is_zone = seconds > 0 and not is_stall(rest, self.sheet.step_seconds * self.sheet.stride)
        return rest if is_zone and not self._has_hung() else seconds


def _gap(start: float | None, end: float | None) -> float:
    return end - start if start is not None and end and 0 < end - start < _LONGEST_GAP else 0.0


def _significant(seconds: float) -> float:
    return seconds if _WALL_NOISE <= seconds < _LONGEST_GAP else 0.0


def _as_lost(span: Span) -> Span:
    return structs.replace(span, steps=0.0, lost=span.lost + span.steps)


def _is_one_job(before: Attempt, attempt: Attempt) -> bool:
    old, new = before.job, attempt.job
    return bool(old and new and (old.id, old.restarts) == (new.id, new.restarts))


def _charged(span: Span, wasted_seconds: float, gpus: int | None) -> Span:
    return structs.replace(span, gpu_seconds_lost=wasted_seconds * gpus) if gpus else span


def _merged(spans: list[Span]) -> tuple[Span, ...]:
    merged: list[Span] = []
    age = 0.0
    for span in reversed(spans):
        if not 0 < span.seconds < math.inf:
            continue
        age += span.seconds
        if merged and merged[-1].seconds + span.seconds < _SPAN_SHARE * age:
            merged[-1] += span
        else:
            merged.append(span)
    return tuple(span.rounded() for span in reversed(merged))
