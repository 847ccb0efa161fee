"""Files that an earlier launch left behind, whose steps would pass for the newest one's."""

from collections.abc import Iterable, Sequence

from monitor.model.events import Event, Reading
from monitor.tracking.fate import FLUSH_SECONDS
from monitor.tracking.likeness import Likeness
from monitor.tracking.state import TrackerState

OLDER_SECONDS = 600.0
"""Files of one launch that hold the same steps are last written closer together than this."""


def is_left_over(
    state: TrackerState, console: Likeness, events: Sequence[Event], written: float
) -> bool:
    progress = state.ledgers[-1].progress_written
    if progress is None or not state.has_console():
        return False
    age, ran_for = progress - written, state.pace.seconds
    predates = ran_for > 0 and age > ran_for + FLUSH_SECONDS
    if not predates and age < OLDER_SECONDS:
        return False
    readings = [event for event in events if isinstance(event, Reading)]
    if any((reading.step or 0) > (state.run.attempt.step or 0) for reading in readings):
        return True
    own = Likeness.of(readings)
    return bool(readings) and not console.resembles(own) if predates else console.contradicts(own)


def history_in(state: TrackerState, events: Iterable[Event]) -> list[Event]:
    """Of a left-over file, the readings that the newest launch was resumed from."""
    run, first_loss = state.run, state.ledgers[-1].cadence.stated[:1]
    start = run.attempt.resumed_from or (first_loss[0] - 1 if first_loss else 0)
    bound = max([start, *(attempt.step or 0 for attempt in run.attempts[:-1])])
    return [e for e in events if isinstance(e, Reading) and (e.step or bound + 1) <= bound]
