"""Shares out a `trainer_state.json` among the attempts whose history it repeats."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from monitor.model.events import Batch, Event
from monitor.model.files import FLUSH_SECONDS
from monitor.model.run import RunState
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context


def find_author(context: Context, attempts: Attempts, step: int, *, live: bool) -> int:
    """The number of the attempt that wrote a state file at this step."""
    details = context.state.attempts[-1]
    later = context.written > (details.progress_written or 0) + FLUSH_SECONDS
    if live and later and step < details.state_file_step and not context.state.files:
        attempts.begin(None)
    for attempt in reversed(context.run.attempts):
        if (attempt.resumed_from or 0) < step <= (attempt.step or 0) and not live:
            return attempt.number
    return context.run.attempt.number


def unread_history(
    context: Context, events: Sequence[Event], author: int
) -> Iterator[tuple[int, Event]]:
    """What no earlier state file held, each part with the number of its attempt."""
    attempts = context.state.attempts
    read_to = [details.state_file_step for details in attempts]

    def unread_in(step: int) -> int | None:
        number = _attempt_that_took(context.run, step, author) if author > 1 else 1
        return number if step > read_to[number - 1] else None

    for event in events:
        if not (isinstance(event, Batch) and event.counters):
            yield author, event
            continue
        start = 0
        for number, group in groupby(event.counters, unread_in):
            steps = list(group)
            if number is not None:
                yield number, event.part(start, start + len(steps))
                details = attempts[number - 1]
                details.state_file_step = max(details.state_file_step, *steps)
            start += len(steps)


def _attempt_that_took(run: RunState, step: int, author: int) -> int:
    """The history reaches back through the attempts that its author was resumed from."""
    for attempt in reversed(run.attempts[1:author]):
        took_part = attempt.trained or attempt.number == author
        if took_part and step > (attempt.resumed_from or 0):
            return attempt.number
    return 1
