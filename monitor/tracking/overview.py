"""Figures and caveats about a run as a whole, worked out when it is shown."""

from collections.abc import Iterable, Iterator

from monitor.model.doubt import NO_LOSS
from monitor.model.files import Note
from monitor.model.run import RunState
from monitor.model.values import LOSS
from monitor.tracking.logging_interval import is_buffered
from monitor.tracking.state import AttemptState, TrackerState
from monitor.tracking.steps import PrintedCounter

_EXIT_SECONDS = 30.0
NO_STEPS = Note(
    "no_steps",
    "No training step has been read from this run's files, so its health is unknown.",
    "If the job is training, run `trainmon doctor` on its folder to see why.",
)
STEPS_UNKNOWN = Note(
    "steps_unknown",
    "Losses are printed with no step, and nothing says how many steps lie between them.",
    "Watch the job's output folder too, or keep its progress bar (stderr) in the log.",
)
BUFFERED = Note(
    "buffered_stdout",
    "Losses reach the log late and in bursts, because the job's stdout is buffered.",
    "Start the job with `python -u`, or set PYTHONUNBUFFERED=1.",
)


def total_steps(run: RunState) -> int | None:
    """As the newest attempt plans it; one that died before saying so inherits the plan."""
    said = (attempt.total_steps for attempt in reversed(run.attempts))
    total = run.planned_steps(run.attempt) or next(filter(None, said), None)
    return None if total and (run.attempt.step or 0) > total + 1 else total


def steps_left(run: TrackerState) -> int | None:
    """None with no planned total, and 0 if the log has no room for another line."""
    total = total_steps(run)
    if total is None or not run.attempt.trained or run.attempt.step is None:
        return None
    files = [file.current for file in run.files.values()]
    gaps = [file.step_map.stride for file in files if file.number == run.attempt.number]
    gaps.append(run.attempt.dict_steps.scale)  # Beside dicts, most drawings go unreported.
    stride = max(1, min(filter(None, gaps), default=run.config.logging_steps or 1))
    left = total - (run.attempt.step or run.attempt.resumed_from or 0)
    return 0 if left <= stride else left


def work_left(run: TrackerState, silence: float) -> str:
    """What a job had yet to do when it vanished, `silence` seconds after its last line."""
    attempt, file = run.attempt, run.files.get(run.attempt.progress_source or 0)
    at = file.current.step_map if file else PrintedCounter()
    # Early stopping may print nothing. It comes between epochs, and the job then exits at once.
    exited_at_once = silence <= _EXIT_SECONDS
    is_between_epochs = at.is_at_the_end or at.epoch_was_summed_up
    if (left := steps_left(run)) is not None:
        got_worse = at.per_epoch and is_between_epochs and attempt.unimproved_at == attempt.step
        is_done = not left or (got_worse and exited_at_once)
        return "" if is_done else f"{left:,} of {total_steps(run):,} steps"
    if at.per_epoch and at.size and at.stride and not (is_between_epochs or run.phase):
        return f"{at.size - (at.counter or 0):,} steps of its epoch"
    return f"{attempt.epochs_left:,} epochs" if attempt.epochs_left and not exited_at_once else ""


def notes(run: TrackerState, file_notes: Iterable[Note]) -> Iterator[Note]:
    last = next((attempt for attempt in reversed(run.attempts) if attempt.trained), None)
    if last is None and not any(attempt.step for attempt in run.attempts):
        yield NO_STEPS
    elif last and not (last.step or last.dicts or LOSS in {*last.counts, *last.metric_sources}):
        yield NO_LOSS
    elif last and _has_losses_with_no_step(last):
        yield STEPS_UNKNOWN
    if is_buffered(run.attempt):
        yield BUFFERED
    # A job's `.err` has no bar if its `.out` has it.
    yield from (n for n in file_notes if not (n.code == "bar_not_written" and run.has_console()))


def _has_losses_with_no_step(attempt: AttemptState) -> bool:
    are_unplaced = not attempt.step or (attempt.dicts > 0 and attempt.dict_steps.step is None)
    return attempt.losses_are_buffered or (are_unplaced and not attempt.interval.loss_steps)
