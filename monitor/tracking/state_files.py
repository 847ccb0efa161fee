"""Shares out a `trainer_state.json` among the attempts whose history it repeats."""

from collections.abc import Iterator, Sequence

from monitor.model.events import Event, Reading
from monitor.model.run import RunState
from monitor.tracking.attempts import Course
from monitor.tracking.fate import FLUSH_SECONDS


def unread_history(
    course: Course, events: Sequence[Event], last_step: int, *, live: bool
) -> Iterator[tuple[int, Event]]:
    """Each event that no earlier state file held, after the number of its attempt."""
    author, ledgers = _author(course, last_step, live=live), course.state.ledgers
    read_to = [ledger.state_step for ledger in ledgers]
    for event in events:
        step = event.step if isinstance(event, Reading) else None
        if step is None:
            yield author, event
        elif step > read_to[(number := _attempt_that_took(course.run, step, author)) - 1]:
            yield number, event
            ledgers[number - 1].state_step = max(ledgers[number - 1].state_step, step)


def _author(course: Course, step: int, *, live: bool) -> int:
    """The attempt that wrote a state file at this step."""
    ledger = course.state.ledgers[-1]
    later = course.arrival.written > (ledger.progress_written or 0) + FLUSH_SECONDS
    if live and later and step < ledger.state_step and not course.state.lanes:
        course.begin(None)
    for attempt in reversed(course.run.attempts):
        if (attempt.resumed_from or 0) < step <= (attempt.step or 0) and not live:
            return attempt.number
    return course.run.attempt.number


def _attempt_that_took(run: RunState, step: int, author: int) -> int:
    """The history reaches back through the attempts that its author was resumed from."""
    for attempt in reversed(run.attempts[1:author]):
        took_part = attempt.trained or attempt.number == author
        if took_part and step > (attempt.resumed_from or 0):
            return attempt.number
    return 1
