"""The lines beside the training curve: evaluations, summaries, headings and lone scores."""

import math
import re
from functools import lru_cache

from msgspec import Struct, structs

from monitor.formats.names import Sureness, is_evaluation, is_test, loss_kind, sureness
from monitor.formats.records import is_score
from monitor.formats.text.learning.leader import Leader
from monitor.formats.text.learning.series import PlacedRows
from monitor.formats.text.log import Authority, Log, Position
from monitor.formats.text.roles import Roles, roles_of
from monitor.formats.text.slots import Trust
from monitor.formats.text.template import Template
from monitor.model.events import Batch, Renaming, Retraction, Unit
from monitor.model.values import EPOCH, EVAL_LOSS, GRAD_NORM, LOSS, LOSS_SCALE, REWARD

LINES = "lines"
_COUNTING_LINES = "lines with no loss"
_ROUNDING_AT_3_DIGITS = 6e-4
_FRESH_EVALUATIONS = 4
_LEAP = 8
_UNSEEN_BYTES = 32
"""Room for the colour codes, the blanks and the end of a line."""
_EPOCHS_OF_A_SLOW_RANK = 2
_EPOCH_OPENS = re.compile(
    r"(?:(?:start|begin|train|run|now|current)[a-z]* (?:of |for |training )?)?(?:epoch|ep)\b"
)
_STARTS = re.compile(r"(?i)^\W*epoch \0 (?:start|beg[iau]n)")


def _has_standard_metric(roles: Roles) -> bool:
    """A plain `reward` with no counter is as often one sample's, and a `return` is code."""
    is_mean = bool(roles.reward_rank) and not {"return", "returns"} & roles.metrics.keys()
    return is_mean or GRAD_NORM in roles.metrics or LOSS_SCALE in roles.metrics


def _has_score(roles: Roles) -> bool:
    return any(is_score(name) or loss_kind(name) for name in roles.metrics)


@lru_cache(maxsize=1024)
def is_worth_keeping(template: Template) -> bool:
    """Whether such lines can say something beside a training curve that has its own steps."""
    roles = roles_of(template)
    is_data = template.is_dict or template.declared or template.header
    if is_data or template.loss or template.is_evaluation or _has_standard_metric(roles):
        return True
    return _has_score(roles) if roles.counter is not None else roles.epoch is not None


class MetricSource(Struct, array_like=True):
    """The series that gives the reward or the evaluation loss. The lowest rank wins."""

    number: int
    rank: int
    printed: str


class SideLines(Struct, omit_defaults=True):
    heading: Position | None = None
    """From a line with a counter and no loss, for the loss that may follow on the next."""
    epoch_heading: str = ""
    """The series that named an epoch before any step, and so opens each, whatever its words."""
    counting_series: str = ""
    """The series that counts the steps, where no line has both a counter and a loss."""
    evaluation: float | None = None
    evaluated_at: int | None = None
    """How many steps the log had when it gave that evaluation loss."""
    fresh_evaluations: int = 0
    """How many training lines in a row have had a new one."""
    names_evaluations: bool = False
    sources: dict[str, MetricSource] = {}

    def begin_launch(self) -> None:
        self.heading, self.counting_series, self.evaluated_at = None, "", None

    @property
    def evaluates_each_step(self) -> bool:
        return self.fresh_evaluations >= _FRESH_EVALUATIONS

    def heading_for(self, template: Template, leader: Leader | None) -> Position | None:
        """A heading serves one loss. The first serves all, so that a total can outdo its parts."""
        if leader is None or leader.at != self.heading:
            return self.heading
        is_rival = leader.rows == 1 and template.key != leader.key and not template.sums_up
        return self.heading if is_rival else None

    def training_metrics(self, run: PlacedRows, log: Log, row: int = 0) -> dict[str, int]:
        """Some loops repeat the last evaluation on every line, perhaps with fewer digits."""
        metrics = self._with_one_reward(run, log)
        may_repeat = run.at.counter is not None and not self.evaluates_each_step
        if EVAL_LOSS not in metrics:
            self.evaluation = None  # It is not kept on show, so the same value would be a new one.
        if not may_repeat or self.evaluation is None:
            return metrics
        shown, last = run.rows.number(metrics[EVAL_LOSS], row), self.evaluation
        is_rounded_copy = round(shown, 3) == shown and abs(shown - last) < _ROUNDING_AT_3_DIGITS
        is_new = shown != last and not is_rounded_copy
        return {name: slot for name, slot in metrics.items() if is_new or not is_evaluation(name)}

    def note_training(self, batch: Batch, log: Log) -> None:
        if EVAL_LOSS in batch.metrics:
            self.evaluation, self.evaluated_at = batch.metrics[EVAL_LOSS][-1], log.steps
            self.names_evaluations = True
            self.sources[EVAL_LOSS] = MetricSource(batch.template, 0, EVAL_LOSS)
            self.fresh_evaluations = min(self.fresh_evaluations + len(batch), _FRESH_EVALUATIONS)
        elif not self.evaluates_each_step:
            self.fresh_evaluations = 0

    def _gives(self, name: str, new: MetricSource, log: Log, *, renames: bool = True) -> bool:
        """Of the series that print such a number, the one with the likeliest name gives it."""
        known = self.sources.setdefault(name, new)
        if new.rank < known.rank:
            if renames and known.number != new.number:
                log.send(Renaming(known.number, {name: known.printed}))
            self.sources[name] = known = new
        return (known.number, known.rank) == (new.number, new.rank)

    def _with_one_reward(self, row: PlacedRows, log: Log) -> dict[str, int]:
        metrics, rank = row.roles.metrics, row.roles.reward_rank
        new = None if rank is None else MetricSource(row.series.number, rank, row.name_of(REWARD))
        # Where the Trainer writes, its own dicts give the reward.
        gives_it = new is None or (not log.trainer and self._gives(REWARD, new, log))
        return {name: slot for name, slot in metrics.items() if gives_it or name != REWARD}

    def take_evaluation(self, row: PlacedRows, leader: Leader | None, log: Log) -> None:
        slots, at = row.template.slots, row.at
        if self._is_one_of_its_batches(row, leader, log):
            log.evaluating(row.rows.line())
            is_last = at.size and (at.counter or 0) >= at.size - 1
            mean = slots[row.roles.metrics[EVAL_LOSS]].mean
            if mean is None:
                return
            if not is_last:
                log.hold_evaluation(row.rows, mean, row.series.number)
                return
            row = structs.replace(row, at=Position(epoch=at.epoch, epochs=at.epochs))
        self.names_evaluations = True
        metrics = self._with_one_reward(row, log)
        if at.counter is not None or row.template.declared:
            # The figure in brackets is the mean over all the batches.
            metrics = {name: slots[slot].mean or slot for name, slot in metrics.items()}
        self.take_summary(row, metrics, leader, log)

    def _is_one_of_its_batches(self, row: PlacedRows, leader: Leader | None, log: Log) -> bool:
        series, at, trust, leading = row.series, row.at, row.roles.trust, log.at
        if at.counter is None:
            # Where one such line directly follows another, the first stands for them all.
            line, loss = row.rows.line(), row.rows.number(row.roles.metrics[EVAL_LOSS])
            is_adjacent = 0 < line.offset - series.end <= _UNSEEN_BYTES
            follows = is_adjacent and series.streak > 1 and at == series.at
            series.end = line.offset + len(line.text.encode())
            return follows and leader is not None and math.isfinite(loss)
        if at.unit is Unit.STEP:
            return False
        if at.size is not None and at.size != leading.size:
            return leading.counter is not None or trust >= Trust.BATCH
        if leader is not None and not _has_steps(leader):
            return trust is Trust.BATCH
        if at.counter + 1 >= (leading.counter or 0) or row.template.is_dict:
            return False
        if series.streak > 1 and series.at.counter != at.counter and not series.in_bursts:
            series.in_bursts, self.evaluated_at = True, None
            log.send(Retraction(series.number))
        is_a_batch = trust is Trust.BATCH or (at.counter == 0 and trust < Trust.BATCH)
        return series.in_bursts or is_a_batch or log.evaluation_heading is not None

    def take_summary(
        self, row: PlacedRows, metrics: dict[str, int], leader: Leader | None, log: Log
    ) -> None:
        slot = row.roles.metrics.get(EVAL_LOSS, metrics.get(EVAL_LOSS, 0))
        if EVAL_LOSS in metrics and not self._gives_evaluation(row, slot, log):
            printed = metrics | {row.template.slots[slot].name: slot}
            metrics = {name: n for name, n in printed.items() if name not in (LOSS, EVAL_LOSS)}
        at, leads = (row.at, False) if row.at.counter is None else self._beside(row, leader, log)
        ends_an_epoch = row.at.counter is None and at.epoch is not None and log.moves
        if leads:
            log.move_to(at)
        if metrics.keys() - {EPOCH} or leads or ends_an_epoch:
            log.send_rows(row.batch(metrics, at, leads=leads))
        if EVAL_LOSS in metrics:
            log.phase = None

    def _gives_evaluation(self, row: PlacedRows, slot: int, log: Log) -> bool:
        """Of sets that are evaluated in turn, the first validation set's whole loss counts."""
        name, known = row.template.slots[slot].name, self.sources.get(EVAL_LOSS)
        is_a_test = is_test(f"{name} {row.template.key}") or not is_evaluation(name)
        is_a_part = sureness(name) not in (None, Sureness.WHOLE)
        new = MetricSource(row.series.number, 2 * is_a_test + is_a_part, name)
        is_same_round = self.evaluated_at == log.steps
        if known and known.rank == new.rank and not is_same_round:
            self.sources[EVAL_LOSS] = new
        if gives_it := self._gives(EVAL_LOSS, new, log, renames=is_same_round):
            self.evaluation, self.evaluated_at = row.rows.number(slot), log.steps
        return gives_it

    def _beside(self, row: PlacedRows, leader: Leader | None, log: Log) -> tuple[Position, bool]:
        """A side line keeps its counter only if it is the leading one, which it may move on."""
        at, leading, evaluates = row.at, log.at, row.template.is_evaluation
        ahead = (at.counter or 0) - (leading.counter or 0)
        is_alone = not (_has_steps(leader) or self.counting_series) and at.unit is not Unit.BATCH
        may_lead = is_alone and evaluates and ahead >= 0
        if may_lead and log.claims_lead(_COUNTING_LINES, Authority.HINT):
            return at, True
        is_in_epoch = at.epoch in (None, leading.epoch) or leading.epoch is None
        is_in_step = at.size in (None, leading.size) and is_in_epoch
        is_leaders = leader is not None and leader.key == row.template.key
        is_near = ahead >= 0 and (is_leaders or ahead <= max(leader.stride if leader else 0, 1))
        is_near = is_near or (ahead > 0 and evaluates and _counts_on_for(leader, row, log))
        if log.leader in (LINES, _COUNTING_LINES) and is_in_step and is_near:
            return structs.replace(leading, counter=at.counter, rounded_to=at.rounded_to), ahead > 0
        if at.unit is Unit.STEP and leading.unit is not Unit.BATCH and evaluates:
            return structs.replace(at, size=None), False
        return Position(), False

    def take_without_loss(self, row: PlacedRows, leader: Leader | None, log: Log) -> None:
        template, roles, at = row.template, row.roles, row.at
        if template.is_evaluation:
            log.evaluating(row.rows.line())
            if template.is_short and roles.metrics.keys() == {EPOCH} and at.counter is None:
                log.evaluation_heading = row.rows.offsets[0]  # As in `Eval epoch: 4`.
        if at.counter is None:
            self._take_uncounted(row, log)
            return
        if not template.is_evaluation and template.is_short and roles.trust <= Trust.BATCH:
            is_setting = roles.trust is Trust.PLURAL and not at.size and row.series.rows == 1
            is_setting |= is_evaluation(template.slots[roles.counter or 0].name)  # `val_iter=10`
            if not is_setting and at != row.series.at:
                self.heading = at
        is_leaders = leader is not None and leader.key == template.key
        # Megatron leaves a NaN loss out of its line.
        goes_on = is_leaders and template.declared and (log.leader, log.at.size) == (LINES, at.size)
        goes_on = goes_on or (template.key == self.counting_series and log.leader == LINES)
        if goes_on or (not _has_steps(leader) and self._counts_the_steps(row, log)):
            log.move_to(at)
            log.send_rows(row.batch(self._with_one_reward(row, log), at))
            return
        is_scored = _has_score(roles) and roles.trust <= Trust.PLURAL
        is_data = (template.is_dict or _has_standard_metric(roles)) and log.moves
        if is_leaders or is_scored or is_data or roles.reward_rank:
            self.take_summary(row, self._with_one_reward(row, log), leader, log)

    def _counts_the_steps(self, row: PlacedRows, log: Log) -> bool:
        key, counts = row.template.key, row.series.believed and row.series.sureness is None
        is_free = self.counting_series in ("", key)
        if counts and is_free and log.claims_lead(_COUNTING_LINES, Authority.HINT):
            self.counting_series = key
        return counts and self.counting_series == key and log.leader == _COUNTING_LINES

    def _take_uncounted(self, row: PlacedRows, log: Log) -> None:
        roles, has_epoch = row.roles, row.roles.epoch is not None
        is_news = (
            (_has_standard_metric(roles) and (log.moves or roles.reward_rank))
            or (has_epoch and roles.reward_rank is not None)
            or (row.template.is_evaluation and _has_score(roles) and log.steps)
        )
        is_summary = has_epoch and self._sums_up_its_epoch(row, log)
        is_measured = is_news or (is_summary and _has_score(roles))
        if is_summary or is_news:
            metrics = self._with_one_reward(row, log) if is_measured else {}
            row = row if is_summary else structs.replace(row, at=Position())
            self.take_summary(row, metrics, None, log)

    def _sums_up_its_epoch(self, row: PlacedRows, log: Log) -> bool:
        """A line with an epoch and no loss may sum that epoch up, or open it, or both."""
        template, epoch, scores = row.template, row.at.epoch, _has_score(row.roles)
        if epoch is None:
            return False
        looks_back = template.sums_up or template.is_evaluation
        # `epoch: 100` is a setting, unless it comes in its turn.
        before = (log.epoch, log.at.epoch, row.series.at.epoch)
        in_turn = epoch <= 1 or epoch - 1 in before or ((scores or looks_back) and epoch in before)
        is_apt = template.is_short or scores or looks_back
        if not (template.slots[0].out_of or (in_turn and is_apt) or _STARTS.search(template.mask)):
            return False
        is_alone = template.is_short and row.roles.metrics.keys() == {EPOCH}
        if is_alone and not log.steps:
            self.epoch_heading = template.key
        opens = _EPOCH_OPENS.match(template.key) or template.key == self.epoch_heading
        if opens and not (looks_back or (scores and log.began)):
            self._open_epoch(row, epoch, log)
        return scores or looks_back

    def _open_epoch(self, row: PlacedRows, epoch: int, log: Log) -> None:
        was_under_way = (log.epoch or 0) > _EPOCHS_OF_A_SLOW_RANK and log.steps
        was_opened = log.abandoned_epoch is not None and epoch <= log.abandoned_epoch
        if epoch <= 1 and (was_under_way or was_opened):
            log.launch(row.rows.line())
        elif epoch - 1 == log.epoch and not log.leader and not log.steps:
            # With no step and no loss so far, the end of an epoch is the only sign of training.
            log.send_rows(row.batch({}, log.heading(), leads=False))
        log.epoch, log.epochs, log.epoch_opened_at = epoch, row.at.epochs, row.rows.line().at
        log.evaluation_heading = log.hinted_in_epoch = self.heading = None


def _counts_on_for(leader: Leader | None, row: PlacedRows, log: Log) -> bool:
    """Some loops print their first few steps, and from then on only evaluations."""
    slot, reached = row.roles.counter or 0, log.at.counter or 0
    is_same_counter = leader and leader.key.endswith(f":{row.template.slots[slot].name}")
    goes_on = row.series.streak > 1 and row.series.at.counter == reached
    return bool(is_same_counter) and (goes_on or (row.at.counter or 0) > _LEAP * max(reached, 1))


def _has_steps(leader: Leader | None) -> bool:
    return leader is not None and leader.at.counter is not None
