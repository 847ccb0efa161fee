"""The lines beside the training curve: evaluations, summaries, headings and lone scores."""

import re

from msgspec import Struct, structs

from monitor.formats.names import is_test, loss_kind
from monitor.formats.records import is_score
from monitor.formats.text.log import Authority, Log, Position, batch_of
from monitor.formats.text.roles import Roles
from monitor.formats.text.rows import Rows, number
from monitor.formats.text.series import Series
from monitor.formats.text.template import Trust
from monitor.model.events import Batch, Renaming, Retraction, Unit
from monitor.model.values import EPOCH, EVAL_LOSS, GRAD_NORM, LOSS_SCALE, REWARD

LINES = "lines"
_PACER = "lines with no loss"
_FRESH_EVALUATIONS = 4
_EPOCHS_OF_A_SLOW_RANK = 2
_EPOCH_OPENS = re.compile(
    r"(?:(?:start|begin|train|run|now|current)[a-z]* (?:of |for |training )?)?(?:epoch|ep)\b"
)


class Reward(Struct, array_like=True):
    """The series whose reward is stored under that name."""

    key: str
    rank: int
    number: int = 0
    printed: str = ""


class SideLines(Struct, omit_defaults=True):
    heading: Position | None = None
    """From a line with a counter and no loss, for the loss that may follow on the next."""
    pacer: str = ""
    """The series that counts the steps, where no line has both a counter and a loss."""
    evaluation: float | None = None
    evaluated_by: int | None = None
    """The series that has given an evaluation loss since the last training loss."""
    fresh_evaluations: int = 0
    """How many training lines in a row have had a new one."""
    names_evaluations: bool = False
    validates: bool = False
    """There is a validation loss, so a test loss is not the evaluation loss."""
    reward: Reward | None = None

    def begin_launch(self) -> None:
        self.heading, self.pacer, self.evaluated_by = None, "", None

    def is_still_on_show(self, evaluation: float) -> bool:
        """Some loops repeat the last evaluation on every line, perhaps with fewer digits."""
        last = self.evaluation
        return (
            not self.evaluates_each_step
            and last is not None
            and evaluation in (last, round(last, 3))
        )

    @property
    def evaluates_each_step(self) -> bool:
        return self.fresh_evaluations >= _FRESH_EVALUATIONS

    def note_training(self, batch: Batch, series: Series) -> None:
        self.heading = self.evaluated_by = None
        if EVAL_LOSS in batch.metrics:
            self.evaluation, self.evaluated_by = batch.metrics[EVAL_LOSS][-1], series.number
            self.names_evaluations = True
        if not self.evaluates_each_step:
            self.fresh_evaluations = (
                self.fresh_evaluations + len(batch) if EVAL_LOSS in batch.metrics else 0
            )

    def with_one_reward(self, series: Series, rows: Rows, roles: Roles, log: Log) -> dict[str, int]:
        """Of the series that print a reward, the one with the likeliest name gives it."""
        rank, known, key = roles.reward_rank, self.reward, rows.template.key
        if rank is None:
            return roles.metrics
        if known is None or rank < known.rank:
            if known is not None and known.key != key:
                log.send(Renaming(known.number, {REWARD: known.printed}))
            printed = rows.template.slots[roles.metrics[REWARD]].name
            self.reward = known = Reward(key, rank, series.number, printed)
        if known.key == key:
            return roles.metrics
        return {name: slot for name, slot in roles.metrics.items() if name != REWARD}

    def take_evaluation(
        self,
        series: Series,
        row: Rows,
        roles: Roles,
        at: Position,
        stride: int | None,
        log: Log,
        *,
        is_named: bool = True,
    ) -> None:
        metrics = self.with_one_reward(series, row, roles, log)
        if self._is_one_of_its_batches(series, row, roles, at, log):
            log.evaluating(row.line())
            means = {name: row.template.slots[slot].mean for name, slot in metrics.items()}
            if means[EVAL_LOSS] is None or not at.size or (at.counter or 0) < at.size - 1:
                return
            at = Position(epoch=at.epoch, epochs=at.epochs)
        self.names_evaluations |= is_named
        # The figure in brackets is the mean over all the batches.
        metrics = {name: row.template.slots[slot].mean or slot for name, slot in metrics.items()}
        self.take_summary(series, row, metrics, at, stride, log)

    def _is_one_of_its_batches(
        self, series: Series, row: Rows, roles: Roles, at: Position, log: Log
    ) -> bool:
        counter, leading = at.counter, log.at
        if counter is None or at.unit is Unit.STEP:
            return False
        if at.size is not None and at.size != leading.size:
            return leading.counter is not None or roles.trust >= Trust.BATCH
        if leading.counter is None or counter + 1 >= leading.counter or row.template.is_dict:
            return False
        if series.streak > 1 and series.at.counter != counter and not series.in_bursts:
            series.in_bursts = True
            log.send(Retraction(series.number))
            self.evaluated_by = None
        return series.in_bursts or roles.trust is Trust.BATCH or log.evaluation_heading is not None

    def take_summary(
        self,
        series: Series,
        row: Rows,
        metrics: dict[str, int],
        at: Position,
        stride: int | None,
        log: Log,
    ) -> None:
        if EVAL_LOSS in metrics:
            metrics = self._with_one_evaluation(series, row, metrics)
        if at.counter is not None:
            at, leads = self._beside(series, row, at, stride, log)
        else:
            leads = False
        ends_an_epoch = at.counter is None and at.epoch is not None and bool(log.moves)
        if metrics.keys() - {EPOCH} or leads or ends_an_epoch:
            if leads:
                log.move_to(at)
            series.sent = True
            log.send_rows(batch_of(row, metrics, at, series.number, leads=leads))
        if EVAL_LOSS in metrics:
            log.phase = None

    def _with_one_evaluation(
        self, series: Series, row: Rows, metrics: dict[str, int]
    ) -> dict[str, int]:
        """Of several sets that are evaluated in turn, the first gives the evaluation loss."""
        slot = metrics[EVAL_LOSS]
        name = row.template.slots[slot].name
        tests = is_test(name) or is_test(row.template.key)
        is_first = self.evaluated_by in (None, series.number) or not (tests or self.validates)
        if is_first and not (tests and self.validates):
            self.validates |= not tests
            self.evaluation, self.evaluated_by = number(row.text(slot)), series.number
            return metrics
        others = {key: index for key, index in metrics.items() if key != EVAL_LOSS}
        return others if name in (EVAL_LOSS, "") else others | {name: slot}

    def _beside(
        self, series: Series, row: Rows, at: Position, stride: int | None, log: Log
    ) -> tuple[Position, bool]:
        """A side line keeps its counter only if it is the leading one, which it may move on."""
        counter, leading = at.counter or 0, log.at
        is_alone = stride is None and not self.pacer and at.unit is not Unit.BATCH
        counts = is_alone and row.template.is_evaluation and counter >= (leading.counter or 0)
        if counts and log.leads(_PACER, Authority.HINT):
            return at, True
        ahead = counter - (leading.counter or 0)
        is_in_step = at.size in (None, leading.size) and at.epoch in (None, leading.epoch)
        if log.leader in (LINES, _PACER) and is_in_step and 0 <= ahead <= (stride or 1):
            return structs.replace(leading, counter=counter, rounded_to=at.rounded_to), ahead > 0
        if at.unit is Unit.STEP and leading.unit is not Unit.BATCH and row.template.is_evaluation:
            return structs.replace(at, size=None), False
        return Position(epoch=None if ahead < 0 else at.epoch, epochs=at.epochs), False

    def standard_metrics(self, roles: Roles) -> bool:
        """A plain `reward` with no counter is as often one sample's, and a `return` is code."""
        is_mean = bool(roles.reward_rank) and not {"return", "returns"} & roles.metrics.keys()
        return is_mean or GRAD_NORM in roles.metrics or LOSS_SCALE in roles.metrics

    def take_lossless(
        self,
        series: Series,
        row: Rows,
        roles: Roles,
        at: Position,
        stride: int | None,
        log: Log,
        *,
        is_leaders: bool,
    ) -> None:
        template = row.template
        if template.is_evaluation:
            log.evaluating(row.line())
        is_data = template.is_dict or template.declared or template.header
        is_standard = self.standard_metrics(roles) and (log.moves or roles.reward_rank or is_data)
        scores = any(is_score(name) or loss_kind(name) for name in roles.metrics)
        if roles.counter is None or at.counter is None:
            is_summary = roles.epoch is not None and self._take_epoch(
                series, row, at, log, scores=scores
            )
            if (
                is_summary
                or is_standard
                or (roles.epoch is not None and roles.reward_rank is not None)
            ):
                is_measured = scores or is_standard or roles.reward_rank is not None
                metrics = self.with_one_reward(series, row, roles, log) if is_measured else {}
                self.take_summary(
                    series, row, metrics, at if is_summary else Position(), stride, log
                )
            return
        if not template.is_evaluation and template.is_short and roles.trust <= Trust.BATCH:
            is_setting = template.slots[roles.counter].name.endswith("s") and not at.size
            if not (is_setting and series.rows == 1) and at.counter != series.at.counter:
                self.heading = at
        if self._paces(series, template.key, stride, log):
            series.sent = True
            log.move_to(at)
            log.send_rows(
                batch_of(row, self.with_one_reward(series, row, roles, log), at, series.number)
            )
        elif is_leaders and template.declared and at.size == log.at.size and log.leader == LINES:
            log.move_to(at)  # Megatron leaves a NaN loss out of its line.
            log.send_rows(batch_of(row, roles.metrics, at, series.number))
        elif (
            is_leaders
            or is_standard
            or (template.is_dict and log.moves)
            or (scores and roles.trust <= Trust.PLURAL)
        ):
            self.take_summary(
                series, row, self.with_one_reward(series, row, roles, log), at, stride, log
            )

    def _paces(self, series: Series, key: str, stride: int | None, log: Log) -> bool:
        if not series.believed or series.sureness is not None or stride is not None:
            return False
        if self.pacer in ("", key) and log.leads(_PACER, Authority.HINT):
            self.pacer = key
        return self.pacer == key and log.leader == _PACER

    def _take_epoch(
        self, series: Series, row: Rows, at: Position, log: Log, *, scores: bool
    ) -> bool:
        """A line with an epoch and no loss opens that epoch, or else sums it up. True if that."""
        template, epoch = row.template, at.epoch
        if epoch is None:
            return False
        is_summary = scores or template.sums_up or template.is_evaluation
        # `epoch: 100` is a setting, unless it comes in its turn.
        before = (log.epoch, log.at.epoch, series.at.epoch)
        in_turn = epoch <= 1 or epoch - 1 in before or (is_summary and epoch in before)
        is_sized = any(slot.out_of for slot in template.slots[:1])
        if not (is_sized or (in_turn and (template.is_short or is_summary))):
            return False
        opens = not template.sums_up and not template.is_evaluation and not (scores and log.began)
        if opens and _EPOCH_OPENS.match(template.key):
            if epoch <= 1 and (log.epoch or 0) > _EPOCHS_OF_A_SLOW_RANK and log.steps:
                log.launch(row.line())
            log.epoch, log.epochs, log.evaluation_heading = epoch, at.epochs, None
        return is_summary
