"""Folds the routine bulk of a long log in few steps an event.

Only for speed: state and output are those of the ordinary way, which gets every event that is not
plainly one more step like the last. What that way sets at each step is set here once, at the end.
"""

from collections.abc import Iterator, Sequence
from math import inf

from monitor.model.events import Event, Progress, Reading
from monitor.model.files import FileKind
from monitor.model.signals import Fidelity, Record, Tick
from monitor.model.values import EPOCH, LOSS, LOSS_SCALE
from monitor.tracking.attempts import Course
from monitor.tracking.cadence import ENOUGH_ANCHORS
from monitor.tracking.pace import LONGEST_TICK
from monitor.tracking.readings import LATE_LINES, fidelity_of
from monitor.tracking.state import Lane
from monitor.tracking.tellers import Tellers

BETWEEN_TRIES = 16
"""So many events go the ordinary way before each try, so a log that never cruises pays little."""


class Cruise:
    def __init__(self, course: Course, tellers: Tellers) -> None:
        self._course, self._outlet, self._tellers = course, course.outlet, tellers
        self._state, self._run = course.state, course.run

    def unusual(self, lane: Lane, events: Sequence[Event]) -> Iterator[Event]:
        """Yields the events that it does not fold itself. Fold each before asking for the next."""
        position = 0
        while position < len(events):
            yield from events[position : position + BETWEEN_TRIES]
            position += BETWEEN_TRIES
            if position < len(events) and self._is_under_way(lane):
                fold = self._stated if lane.stint.bar is None else self._bars_and_dicts
                position = fold(lane, events, position)

    def _is_under_way(self, lane: Lane) -> bool:
        """This file leads the newest attempt, which is training and has had no mishap."""
        attempt, ledger = self._course.of(lane)
        stint = lane.stint
        return (
            attempt is self._run.attempt
            and attempt.trained
            and not (attempt.failure or attempt.finished)
            and stint.used
            and lane.has_steps
            and lane.reread_to is None
            and not (self._state.told_twice or ledger.first_with_nan or lane.is_off_axis)
            and lane.kind is not FileKind.EVENTS
            and stint.step == attempt.step == ledger.stated_step
            and (stint.step or 0) > (attempt.resumed_from or 0)
            and self._state.pace.source_id == lane.source_id
        )

    def _stated(self, lane: Lane, events: Sequence[Event], start: int) -> int:
        """Losses at rising steps. Returns the position of the first event that is anything else."""
        attempt, ledger = self._course.of(lane)
        if len(ledger.cadence.stated) < ENOUGH_ANCHORS:
            return start
        stint, source, number = lane.stint, lane.source_id, attempt.number
        last = max(stint.step or 0, *stint.loss_steps, self._state.frontier.furthest())
        totals, end, fidelity = (attempt.total_steps, None), self._last_step(), fidelity_of(lane)
        pace, spent, signal = self._state.pace, self._run.time_spent, self._outlet.stretch.append
        records: list[Record] = []
        for position in range(start, len(events)):
            event = events[position]
            if type(event) is not Reading or event.total_steps not in totals:
                break
            step, metrics, seconds = event.step, event.metrics, event.step_seconds
            if step is None or not last < step < end or LOSS not in metrics:
                break
            last, at, line = step, event.at, event.line
            if tick := pace.advance(source, step, at, event.elapsed, seconds, line, spent):
                signal(tick)
            if seconds is None:
                seconds = pace.report()
            signal(
                record := Record(metrics, step, number, source, fidelity, at, seconds, None, line)
            )
            records.append(record)
        if records:
            stint.loss_steps += [record.step or 0 for record in records[-LATE_LINES - 1 :]]
            del stint.loss_steps[: -LATE_LINES - 1]
            self._arrive(lane, last, records)
        return start + len(records)

    def _bars_and_dicts(self, lane: Lane, events: Sequence[Event], start: int) -> int:
        """A bar that only rises, with a Trainer dict beside it just when one is due."""
        attempt, ledger = self._course.of(lane)
        stint, cadence, counter = lane.stint, ledger.cadence, ledger.counter
        interval, due = counter.rule.interval, counter.expected()
        if not (interval and due and due % interval == 0 and self._is_cadence_settled(lane, due)):
            return start
        pace, signal = self._state.pace, self._outlet.stretch.append
        source, number, offset = lane.source_id, attempt.number, stint.clock_offset
        total, end = attempt.total_steps, min(self._last_step(), counter.rule.total or inf)
        names, epoch, counted = stint.last_dict.keys(), stint.epoch or 0.0, Fidelity.COUNTED
        step, elapsed, bar_is_new = stint.bar or 0, stint.elapsed or 0.0, stint.bar_is_new
        mark, marked = cadence.last_mark, cadence.marked
        ticked, time, (new_steps, new_seconds) = pace.step, pace.time, pace.unreported
        records: list[Record] = []
        ticks: list[Tick] = []
        for position in range(start, len(events)):
            event = events[position]
            if type(event) is Progress:
                drawn, shown = event.step, event.elapsed
                if event.provisional or event.total_steps != total or not step <= drawn < end:
                    break
                if shown is None or not 0 <= (seconds := shown - time) < LONGEST_TICK:
                    break
                step, elapsed, bar_is_new = drawn, shown, True
                if seconds and (steps := step - ticked) > 0:
                    at = event.at if offset is None or event.at is not None else offset + elapsed
                    signal(tick := Tick(step, steps, seconds, None, at, event.line))
                    ticks.append(tick)
                    ticked, time = step, elapsed
                    new_steps, new_seconds = new_steps + steps, new_seconds + seconds
                if event.logged and step > mark:
                    mark, marked = step, marked + 1
            elif (
                type(event) is Reading
                and event.counted
                and event.step is event.step_seconds is None
                and bar_is_new
                and step == due
                and (metrics := event.metrics).keys() == names
                and metrics[EPOCH] >= epoch
            ):
                due, epoch, bar_is_new = due + interval, metrics[EPOCH], False
                at = event.at if offset is None or event.at is not None else offset + elapsed
                mean = new_seconds / new_steps if new_steps else None
                new_steps, new_seconds = 0, 0.0
                record = Record(metrics, step, number, source, counted, at, mean, step, event.line)
                signal(record)
                records.append(record)
            else:
                break
        else:
            position = len(events)
        stint.bar, stint.elapsed, stint.bar_is_new = step, elapsed, bar_is_new
        cadence.last_mark, cadence.marked = mark, marked
        pace.take_ticks(ticks, time, (new_steps, new_seconds), self._run.time_spent)
        if records:
            stint.dicts = cadence.dicts = cadence.dicts + len(records)
            stint.epoch = counter.epoch = epoch
            stint.last_dict = counter.last_dict = records[-1].metrics
            counter.step = records[-1].step
        self._arrive(lane, step, records)
        return position

    def _is_cadence_settled(self, lane: Lane, due: int) -> bool:
        """Each dict has had its own bar, and no more evidence can change how they are counted."""
        stint, ledger = lane.stint, self._course.of(lane)[1]
        cadence, counter = ledger.cadence, ledger.counter
        return (
            len(cadence.marks) == len(cadence.beside) == ENOUGH_ANCHORS
            and not (cadence.bursts or counter.rule.by_count)
            and stint.dicts == cadence.dicts
            and stint.bar == stint.step
            and stint.last_dict.keys() == counter.last_dict.keys()
            and EPOCH in stint.last_dict
            and stint.elapsed is not None
            and self._state.pace.follows_a_bar()
            and due > self._state.frontier.furthest()
        )

    def _last_step(self) -> float:
        """It finishes the attempt, so it is no routine."""
        return self._run.planned_steps(self._run.attempt) or inf

    def _arrive(self, lane: Lane, step: int, records: list[Record]) -> None:
        attempt, ledger = self._course.of(lane)
        if step > (attempt.step or 0):
            lane.stint.step = ledger.stated_step = step
            self._course.advance(lane.source_id, attempt, ledger, step)
        self._outlet.pending.records += records
        self._state.frontier.admit_all(records)
        self._tellers.note_all(lane, records)
        if LOSS_SCALE in self._state.frontier.last:
            scales = (r.metrics[LOSS_SCALE] for r in reversed(records) if LOSS_SCALE in r.metrics)
            self._run.loss_scale = next(scales, self._run.loss_scale)
