"""Files that an earlier launch left behind, whose steps would pass for the newest launch's."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from monitor.grouping.loss_fingerprint import LossFingerprint, stated_steps
from monitor.model.events import Batch, Event
from monitor.model.files import FLUSH_SECONDS
from monitor.model.run import RunState

SAME_LAUNCH_SECONDS = 600.0
"""Files of one launch that hold the same steps are last written closer together than this."""


def is_left_over(
    run: RunState, console: LossFingerprint, events: Sequence[Event], age: float, ran_for: float
) -> bool:
    """`age` is how long before the console's newest step the file was last written."""
    predates_launch = ran_for > 0 and age > ran_for + FLUSH_SECONDS
    if not predates_launch and age < SAME_LAUNCH_SECONDS:
        return False
    batches = [event for event in events if isinstance(event, Batch)]
    if any(max(stated_steps(batch) or [0]) > (run.attempt.step or 0) for batch in batches):
        return True
    own = LossFingerprint.of(batches)
    if predates_launch:
        return bool(batches) and not console.resembles(own)
    return console.contradicts(own)


def history_in(run: RunState, first_loss_step: int | None, events: Iterable[Event]) -> list[Event]:
    """The rows of a left-over file up to the step that the newest launch resumed from."""
    start = run.attempt.resumed_from or (0 if first_loss_step is None else first_loss_step - 1)
    last = max([start, *(attempt.step or 0 for attempt in run.attempts[:-1])])
    return [
        batch.part(0, rows)
        for batch in events
        if isinstance(batch, Batch)
        and last
        and (rows := bisect_right(stated_steps(batch) or [], last))
    ]
