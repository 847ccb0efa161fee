"""Counts each skipped step once, however many of a run's files report it."""

from monitor.model.events import Overflow
from monitor.model.signals import Fidelity, Record, Skip
from monitor.model.stored import EventKind, RunEvent
from monitor.model.values import LOSS_SCALE
from monitor.tracking.attempts import Course
from monitor.tracking.state import Lane


def place_overflow(course: Course, lane: Lane, event: Overflow) -> None:
    course.catch_up(lane, event.step)
    stint = lane.stint
    attempt, ledger = course.of(lane)
    stint.overflows += event.count
    stint.used = True
    count = min(event.count, stint.overflows - ledger.overflows)
    if count <= 0:
        return
    course.outlet.flush()
    ledger.overflows += count
    course.run.overflows += count
    step = stint.step if event.step is None else event.step
    before, after, pending = event.scale_before, event.scale_after, course.outlet.pending
    pending.events.append(
        RunEvent(
            EventKind.OVERFLOW,
            attempt.number,
            step,
            event.at,
            {"scale_before": before, "scale_after": after, "count": count, "line": event.line},
        )
    )
    if after is not None:
        scale = {LOSS_SCALE: after}
        pending.records.append(
            Record(scale, step, attempt.number, lane.source_id, Fidelity.PRINTED, event.at)
        )
    if attempt is not course.run.attempt:
        course.state.replay_due = True
        return
    if after is not None:
        course.run.loss_scale = after
    pending.moved = pending.moved or attempt.step is None
    course.outlet.send(Skip(before, after, count, step, attempt.number, event.at, event.line))
