"""The dicts of the Hugging Face Trainer, and of TRL, Axolotl and the rest that build on it.

They print no step. Tracking counts them, with the help of the bar that stood beside each.
"""

from functools import lru_cache
from math import isfinite

from msgspec import Struct, field, structs

from monitor.formats.names import FirstEvaluation
from monitor.formats.text.bars import redraws
from monitor.formats.text.bars.choosing import Bars
from monitor.formats.text.frames import Frames
from monitor.formats.text.log import Log, Position, batch_of
from monitor.formats.text.roles import Choice, roles_of
from monitor.formats.text.rows import Rows
from monitor.formats.text.template import Template
from monitor.model.events import Batch, Progress, Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LEARNING_RATE, LOSS

NAME = "Hugging Face Trainer"
TEMPLATE = -3
_MAIN_KEYS = frozenset({"train_loss", "total_loss", "lr", LEARNING_RATE})
_DICTS_OF_A_HABIT = 16
_COUNTED = Position(unit=Unit.LOGGING_INTERVAL)


@lru_cache(maxsize=256)
def _keys(template: Template) -> frozenset[str]:
    """Empty unless this is a Python dict with no step in it."""
    is_candidate = template.is_dict and "{'" in template.mask and not template.declared
    if not is_candidate or roles_of(template).counter is not None:
        return frozenset()
    return frozenset(slot.name for slot in template.slots if slot.is_number)


def _has_trainers_epoch(rows: Rows, log: Log) -> bool:
    """Its epochs are floats, or text from Transformers 5 on. A hand-written loop's are whole."""
    slot = roles_of(rows.template).epoch if EPOCH in _keys(rows.template) else None
    if slot is None:
        return False
    return log.trainer or b"." in rows.text(slot) or "'epoch': '" in rows.template.mask


def has_trainers_loss(rows: Rows, log: Log) -> bool:
    return LOSS in _keys(rows.template) and _has_trainers_epoch(rows, log)


def _loss_dicts(rows: Rows) -> Batch:
    return batch_of(rows, roles_of(rows.template, Choice(loss=LOSS)).metrics, _COUNTED, TEMPLATE)


class TrainerDicts(Struct, omit_defaults=True):
    evaluation: FirstEvaluation = field(default_factory=FirstEvaluation)
    launches: int = 0
    sample: str = ""
    since_drawing: int = 0
    """How many loss dicts have come since the bar was drawn."""
    framed: int = 0
    """How many in a row have stood alone between a wipe of the bar and its next drawing."""

    def is_framed(self, template: Template) -> bool:
        """Whether such a dict takes its step and time from the drawing below it, as one event."""
        is_habit = self.framed >= _DICTS_OF_A_HABIT and not self.since_drawing
        return is_habit and {LOSS, LEARNING_RATE, EPOCH} <= _keys(template)

    def take(self, rows: Rows, log: Log, bars: Bars) -> bool:
        """False if the rows are some other program's."""
        keys = _keys(rows.template)
        evaluates = any(key.startswith("eval_") for key in keys) and LEARNING_RATE not in keys
        if not (_has_trainers_epoch(rows, log) or (evaluates and EPOCH not in keys)):
            return False
        if self.launches != log.launches:
            self.launches, self.evaluation = log.launches, FirstEvaluation()
        if evaluates:
            self._take_evaluation(rows, log, bars)
        elif LOSS in keys:
            log.trainer, self.sample = True, self.sample or rows.line().evidence
            bars.confirm_by_dict(rows.line(), log, relaunched=log.ended)
            bars.bar.has_dicts, log.lines_after_error = True, None
            self._send_losses(rows, log, wiped=bars.wiped)
        elif log.trainer or (bars.wiped and not bars.bar.labelled and keys.isdisjoint(_MAIN_KEYS)):
            # A subclass may log on its own, as it does the parts of its loss.
            parts = {name: slot for name, slot in _printed(rows.template).items() if name != EPOCH}
            log.send_rows(batch_of(rows, parts, Position(), TEMPLATE, leads=False))
        else:
            return False
        log.recognise(NAME)
        return True

    def _send_losses(self, rows: Rows, log: Log, *, wiped: bool) -> None:
        batch = _loss_dicts(rows)
        waits = wiped and len(batch) == 1 and self.is_framed(rows.template)
        self.since_drawing += len(batch)
        if waits and isfinite(batch.metrics[LOSS][0]):
            above, log.held_bar = log.held_bar, None
            log.send_rows(batch)
            log.hold_step()
            log.held_bar = above
        else:
            log.send_rows(batch)

    def take_drawings(self, rows: Rows, log: Log, bars: Bars) -> None:
        """Passes the drawings on. The first may take the place of the one above a waiting dict."""
        dicts, self.since_drawing = self.since_drawing, 0
        held, known, logged_count = log.held_step, len(log.events), bars.bar.logged_count
        redraws.take(bars, rows, log)
        if not dicts:
            return
        is_framed = dicts == 1 and bars.bar.logged_count != logged_count
        self.framed = min(self.framed + 1, _DICTS_OF_A_HABIT) if is_framed else 0
        match log.events[known:]:
            case [*_, Batch() as batch, Progress(logged=True, unit=Unit.STEP) as below]:
                if batch is held and below.elapsed is not None:
                    batch.counters, batch.size = [below.counter], below.size
                    batch.elapsed, bars.bar.reported_at = [below.elapsed], below.elapsed
                    log.events[known:] = [batch]

    def take_framed(self, rows: Rows, frames: Frames, log: Log, bars: Bars) -> None:
        """Takes at once what `take` and `take_drawings` would make of these frames."""
        batch = _loss_dicts(rows)
        batch.counters, batch.elapsed, batch.size = frames.counts, frames.times, bars.bar.last.total
        redraws.jump_to(bars, frames.counts[-1], frames.times[-1], log)
        log.send_rows(batch)

    def _take_evaluation(self, rows: Rows, log: Log, bars: Bars) -> None:
        batch = batch_of(rows, _printed(rows.template), _COUNTED, TEMPLATE, leads=False)
        names = self.evaluation.named(dict.fromkeys(batch.metrics, 0.0))
        metrics = dict(zip(names, batch.metrics.values(), strict=True))
        metrics.pop(LOSS, None)
        if EVAL_LOSS in metrics:
            log.phase, bars.side_is_rival = None, False
        else:
            metrics.pop(EPOCH, None)
            batch.unit = Unit.STEP
        log.send_rows(structs.replace(batch, metrics=metrics))


def _printed(template: Template) -> dict[str, int]:
    return {slot.name: n for n, slot in enumerate(template.slots) if slot.name and slot.is_number}
