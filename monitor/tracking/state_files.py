"""Shares out a `trainer_state.json` among the attempts whose history it repeats."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from monitor.model.events import Batch, Event
from monitor.model.files import FLUSH_SECONDS
from monitor.tracking import attempts
from monitor.tracking.context import Context
from monitor.tracking.state import TrackerState


def find_author(ctx: Context, step: int, *, live: bool) -> int:
    """The number of the attempt that wrote a state file at this step."""
    run = ctx.run
    is_later = ctx.written > (run.attempt.progress_written or 0) + FLUSH_SECONDS
    if live and is_later and step < run.attempt.state_file_step and not run.files:
        attempts.begin(ctx, None)
    for attempt in () if live else reversed(run.attempts):
        if (attempt.resumed_from or 0) < step <= (attempt.step or 0):
            return attempt.number
    return run.attempt.number


def unread_history(
    run: TrackerState, events: Sequence[Event], author: int
) -> Iterator[tuple[int, Event]]:
    """What no earlier state file held, each part with the number of its attempt."""
    read_to = [attempt.state_file_step for attempt in run.attempts]
    # The history reaches back through the attempts that its author was resumed from.
    resumes = [each for each in run.attempts[1:author] if each.trained or each.number == author]

    def unread_in(step: int) -> int | None:
        took_it = (each.number for each in reversed(resumes) if step > (each.resumed_from or 0))
        number = next(took_it, 1)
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
                attempt = run.attempts[number - 1]
                attempt.state_file_step = max(attempt.state_file_step, *steps)
            start += len(steps)
