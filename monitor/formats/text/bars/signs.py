"""What one drawing says about the training bar."""

from monitor.formats.text.bars.drawing import Counts
from monitor.formats.text.bars.training_bar import Drawing, TrainingBar
from monitor.formats.text.log import Authority, Log
from monitor.model.events import Phase

BAR = "bar"
MAY_TRAIN = (Counts.UNLABELLED, Counts.TRAINING, Counts.OTHER)
_QUICK_STEP_SECONDS = 0.5
"""Under this, tqdm may leave steps undrawn until the bar is closed."""


def continues(bar: TrainingBar, drawing: Drawing, log: Log) -> bool:
    last, unlabelled = bar.last, drawing.counts is Counts.UNLABELLED
    if not bar.authority or (drawing.nested and not bar.nested and unlabelled):
        return False
    if None not in (drawing.epoch, last.epoch) and drawing.epoch != last.epoch:
        return True
    if drawing.total != last.total:
        # Lightning resizes its bar to take in validation, and so may a data loader.
        is_same_epoch = drawing.epoch is not None and drawing.epoch == last.epoch
        return is_same_epoch and drawing.count > last.count > 0
    evaluating = log.phase is Phase.EVALUATING and unlabelled and bar.heading == log.epoch
    return not (evaluating and drawing.count < last.count and not log.failed)


def went_back(bar: TrainingBar, drawing: Drawing, log: Log) -> bool:
    last = bar.last
    if drawing.epoch is not None and last.epoch is not None and drawing.epoch != last.epoch:
        return drawing.epoch < last.epoch or (drawing.count == 0 and bool(drawing.total))
    has_new_heading = drawing.epoch is None and bar.heading != log.epoch
    return drawing.count < last.count or (has_new_heading and last.complete)


def rolls_over(bar: TrainingBar, log: Log) -> bool:
    last = bar.last
    if log.epoch is not None and bar.heading is not None and log.epoch != bar.heading:
        return log.epoch > bar.heading
    repeats = bar.labelled or bar.may_repeat or bar.shares_steps
    # A quick bar that clears itself may never be drawn near its end.
    nearly_done = last.count >= 0.9 * (last.total or 0) - 1 or (last.elapsed or 0) < 2
    return nearly_done and (repeats or bar.authority is Authority.LOSS) and not log.finished


def may_be_parting(bar: TrainingBar, drawing: Drawing, log: Log) -> bool:
    """A dying job closes its bar, which draws it once more."""
    last = bar.last
    if not (log.failed and log.leader == BAR and bar.moves) or bar.parted:
        return False
    is_quick = (last.elapsed or 0) < _QUICK_STEP_SECONDS * last.count
    return is_quick and drawing.count > last.count and drawing.epoch == last.epoch


def is_the_plan(drawing: Drawing, log: Log) -> bool:
    return bool(drawing.total) and drawing.total in (log.config.total_steps, log.config.max_steps)


def phase_of(drawing: Drawing, log: Log) -> Phase:
    if drawing.counts is Counts.SAVING:
        return Phase.SAVING
    evaluates = drawing.counts is Counts.EVALUATING or (drawing.counts in MAY_TRAIN and log.began)
    return Phase.EVALUATING if evaluates else Phase.PREPARING
