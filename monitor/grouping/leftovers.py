"""Files that an earlier launch left behind, whose steps would pass for the newest one's."""

from collections.abc import Iterable, Sequence

from monitor.grouping.loss_fingerprint import LossFingerprint
from monitor.model.events import Event, Reading
from monitor.model.run import RunState

FLUSH_SECONDS = 5.0
"""A buffered file may be written this much later than the job printed to it."""
OLDER_SECONDS = 600.0
"""Files of one launch that hold the same steps are last written closer together than this."""


def is_left_over(
    run: RunState, console: LossFingerprint, events: Sequence[Event], age: float, ran_for: float
) -> bool:
    """`age` is how long before the console's newest step the file was last written."""
    predates = ran_for > 0 and age > ran_for + FLUSH_SECONDS
    if not predates and age < OLDER_SECONDS:
        return False
    readings = [event for event in events if isinstance(event, Reading)]
    if any((reading.step or 0) > (run.attempt.step or 0) for reading in readings):
        return True
    own = LossFingerprint.of(readings)
    return bool(readings) and not console.resembles(own) if predates else console.contradicts(own)


def history_in(run: RunState, first_loss_step: int | None, events: Iterable[Event]) -> list[Event]:
    """Of a left-over file, the readings that the newest launch was resumed from."""
    start = run.attempt.resumed_from or (0 if first_loss_step is None else first_loss_step - 1)
    bound = max([start, *(attempt.step or 0 for attempt in run.attempts[:-1])])
    return [e for e in events if isinstance(e, Reading) and (e.step or bound + 1) <= bound]
