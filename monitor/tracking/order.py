"""What a step that is out of order means: a slower rank, a stray line or a new attempt."""

from operator import sub

from monitor.model.events import Batch
from monitor.model.files import FileKind
from monitor.model.run import Attempt
from monitor.model.values import LOSS
from monitor.tracking.state import FileState

LATE_LINES = 3
"""One rank's line may come after this many later ones from the others."""
LEAP = 10
"""A step that is this many times further on than any before it may be a stray line's."""
LEAP_OF_ANOTHER_TEMPLATE = 2
_LINES = (FileKind.LOG, FileKind.METRICS)


def leads(file: FileState, attempt: Attempt, batch: Batch, step: int) -> bool:
    """Whether the row moves its file's counter. One with no loss does so only to go further."""
    if not batch.leads or LOSS in batch.metrics:
        return batch.leads
    if attempt.finished and file.current.loss_steps:
        return False
    return step > (file.current.step or -1) or starts_over(file, attempt, batch, step)


def leaps(file: FileState, step: int, leap: int = LEAP) -> bool:
    return 0 < leap * file.current.widest_gap < step - (file.current.step or 0)


def starts_over(file: FileState, attempt: Attempt, batch: Batch, step: int) -> bool:
    """Whether a row at this step is a new attempt's, and not a slower rank's."""
    current, recent = file.current, file.current.loss_steps
    if LOSS not in batch.metrics:
        # In a log with no losses, such as many an RL run's, the counter alone shows a relaunch.
        is_its_counter = batch.template == current.template and not recent
        return is_its_counter and file.kind in _LINES and step < (current.step or 0) // 2
    if not recent or step >= recent[-1] or file.kind is FileKind.DOCUMENT:
        return False
    if attempt.failure is not None or file.kind is FileKind.EVENTS:
        return True
    if step in recent:
        return step == recent[0] and len(recent) > LATE_LINES
    stride = min(map(sub, recent[1:], recent), default=0)
    return step < max(recent[0], recent[-1] - LATE_LINES * stride)


def may_be_stray(file: FileState, attempt: Attempt, batch: Batch, step: int) -> bool:
    """A step may be a stray's if it leaps, or if a line of another template goes back."""
    if file.kind is FileKind.DOCUMENT:
        return False
    if batch.template == file.current.template or file.kind not in _LINES:
        return leaps(file, step)
    has_ended = attempt.failure or attempt.finished or attempt.stopped_early
    goes_back = not has_ended and starts_over(file, attempt, batch, step)
    return goes_back or leaps(file, step, LEAP_OF_ANOTHER_TEMPLATE)


def follows_a_stray(file: FileState, attempt: Attempt, batch: Batch, step: int) -> bool:
    """The only loss so far was another template's and further on, as a reference value is."""
    current = file.current
    if attempt.number > 1 or attempt.failure or attempt.finished or file.kind not in _LINES:
        return False
    is_alone = len(current.loss_steps) == 1 and current.template == current.first_template
    is_unlike = current.template not in (None, batch.template)
    return is_alone and is_unlike and step < current.loss_steps[0] - 1
