"""Works out which of a log's lines are its training curve, and sends their rows.

One series leads: its loss is the run's. The others are evaluations, summaries, headings or side
lines. Every decision is made at a row, so it cannot depend on where the file's bytes were cut.
"""

import math

from msgspec import Struct, field, structs

from monitor.formats.names import Sureness, is_evaluation, subject_of
from monitor.formats.text.bars.choosing import Bars
from monitor.formats.text.learning.evidence import is_called_train
from monitor.formats.text.learning.leader import FEW_ROWS, Leader
from monitor.formats.text.learning.series import EARLY_ROWS, EarlyRow, PlacedRows, Series
from monitor.formats.text.learning.side_lines import LINES, SideLines, is_worth_keeping
from monitor.formats.text.log import Authority, Log, Position
from monitor.formats.text.overflows import Overflows
from monitor.formats.text.roles import roles_of
from monitor.formats.text.rows import Rows
from monitor.formats.text.slots import Trust
from monitor.formats.text.template import Template, template_of
from monitor.model.events import Phase, Renaming, Retraction
from monitor.model.values import EVAL_LOSS, LOSS

_MAX_SERIES = 32
_UNDER_A_HEADING_BYTES = 400
_NEXT_LINE_BYTES = 100


class Context(Struct):
    """The other readers of the file."""

    log: Log
    bars: Bars
    overflows: Overflows


class Learner(Struct, omit_defaults=True):
    series: dict[str, Series] = {}
    numbered: int = 0
    leader: Leader | None = None
    loss_series: str = ""
    """The series that last gave the loss, also in an earlier launch."""
    side: SideLines = field(default_factory=SideLines)
    launches: int = 0

    @property
    def sureness(self) -> Sureness | None:
        series = self.series.get(self.loss_series)
        return series.sureness if series else None

    def _leader_of_launch(self, log: Log) -> Leader | None:
        return self.leader if self.launches == log.launches else None

    def _settled_key(self, log: Log) -> str | None:
        """That of a leader with steps of its own, which is well under way."""
        leader = self._leader_of_launch(log)
        is_settled = leader and leader.rows >= EARLY_ROWS and self.series[leader.key].has_counter
        return leader.key if leader and is_settled and not log.failed else None

    def is_settled_on(self, template: Template, log: Log) -> bool:
        return not template.bar and template.key == self._settled_key(log)

    def ignores(self, template: Template, log: Log) -> bool:
        """Beside a settled training curve, timers and the like add nothing."""
        is_other = self._settled_key(log) not in (None, template.key)
        return is_other and not (template.bar or is_worth_keeping(template))

    def take(self, rows: Rows, context: Context) -> None:
        if self.launches != context.log.launches:
            self._begin_launch(context.log)
        start = len(rows) if self.ignores(rows.template, context.log) else 0
        while start < len(rows):
            stop = self.take_ordinary_steps(rows, start, context)
            if stop == start:
                stop += 1
                self._take_row(rows.pick([start]), context)
            start = stop

    def retract_bare_losses(self, log: Log) -> None:
        """A script may print the loss of each batch until the Trainer gives its first mean."""
        leader = self._leader_of_launch(log)
        if leader is not None and (leader.at.counter, leader.at.epoch) == (None, None):
            log.send(Retraction(self.series[leader.key].number, leader.first_offset))

    def _begin_launch(self, log: Log) -> None:
        """What was sent for an earlier launch is not taken back."""
        self.launches, self.leader = log.launches, None
        self.side.begin_launch()
        for series in self.series.values():
            series.beside, series.streak, series.at = False, 0, Position()
            if series.sent and series.early is not None:
                series.early, series.sent = [], False

    def take_ordinary_steps(self, rows: Rows, start: int, context: Context) -> int:
        """Takes at once the rows for which `_take_row` would only move on. Returns the next row."""
        log, leader = context.log, self.leader
        if leader is None or leader.key != rows.template.key or not self._is_calm(leader, context):
            return start
        run = self.series[leader.key].place(rows, log.heading(), log, start)
        metrics = self.side.training_metrics(run, log, start)
        is_new_evaluation = run.at.counter is not None and EVAL_LOSS in metrics
        if LOSS not in metrics or (is_new_evaluation and not self.side.evaluates_each_step):
            return start
        on_show = None if EVAL_LOSS in metrics else run.roles.metrics.get(EVAL_LOSS)
        taken, stop = leader.ordinary_rows(run, start, same=on_show)
        if taken:
            self._lead(run.series.place(rows.pick(taken), log.heading(), log), metrics, context)
            run.series.note(run.rows.pick(taken[-1:]), leader.at, log)
        run.series.rows += stop - start
        return stop

    def _is_calm(self, leader: Leader, context: Context) -> bool:
        log, series = context.log, self.series[leader.key]
        is_settled = series.early is None and leader.rows >= FEW_ROWS
        if not is_settled or log.may_start_over or log.evaluation_heading is not None:
            return False
        if leader.at.counter is None:
            return not context.bars.bar.authority and self.side.heading is None
        return log.leader == LINES and log.phase is not Phase.EVALUATING

    def _take_row(self, row: Rows, context: Context) -> None:
        log = context.log
        if log.evaluation_heading is not None:
            row = self._under_heading(row, log)
        above = self.side.heading_for(row.template, self.leader) or log.heading()
        if (series := self._series_for(row)) is None:
            return
        series.rows += 1
        may_guess = not (self.loss_series or context.bars.has_loss)
        has_changed = not row.template.is_evaluation and series.learn(row, above, may_guess)
        # The rows of a side line took the step at which the log stood, which has moved on since.
        is_side = series.sent and self.leader is not None and self.leader.key != row.template.key
        if has_changed and series.early and not is_side:
            self._read_again(series, series.early, context)
        before = series.at
        placed = self._place(series, row, above, context)
        if row.template.declared:
            context.overflows.count_skips(row, placed.roles, placed.at, before, log)
        series.keep(row, above)

    def _series_for(self, row: Rows) -> Series | None:
        template = row.template
        if (series := self.series.get(template.key)) is not None:
            return series
        roles = roles_of(template)
        slots = template.slots
        has_numbers = len(slots) > 1 or template.is_bare or is_called_train(slots[0])
        may_hide_a_loss = has_numbers and not (self.loss_series or row.indented)
        if not (roles.counter is not None or may_hide_a_loss or is_worth_keeping(template)):
            return None
        if len(self.series) >= _MAX_SERIES:
            in_use = (self.loss_series, self.leader and self.leader.key, self.side.counting_series)
            idle = ((s.sent, s.rows, key) for key, s in self.series.items() if key not in in_use)
            del self.series[min(idle)[-1]]
        self.numbered += 1
        series = Series(self.numbered, row.line().evidence, template.header)
        series.early = None if template.is_evaluation else []
        self.series[template.key] = series
        return series

    def _under_heading(self, row: Rows, log: Log) -> Rows:
        """Below `Validation:` a plain loss is an evaluation's, until training plainly goes on."""
        template, leader = row.template, self.leader
        placed = (self.series.get(template.key) or Series(0, "")).place(row, Position(), log)
        at, distance = placed.at, row.offsets[0] - (log.evaluation_heading or 0)
        if EVAL_LOSS in placed.roles.metrics or template.says_training:
            evaluates = False
        elif template.loss is None:
            return row
        elif leader is None:
            evaluates = distance < _NEXT_LINE_BYTES and at.counter is None and not at.epoch
        elif at.counter is None:
            is_other = template.key != leader.key and not template.sums_up
            evaluates = leader.is_at(at) and (is_other or distance < _UNDER_A_HEADING_BYTES)
        elif leader.at.counter is None:
            evaluates = placed.roles.trust >= Trust.BATCH and at.epoch in (None, leader.at.epoch)
        else:
            is_behind = at.counter < leader.at.counter and at.epoch in (None, leader.at.epoch)
            evaluates = is_behind and (at.size != leader.at.size or not at.size)
            evaluates |= leader.is_at(at) and distance < _NEXT_LINE_BYTES
        is_a_part = row.indented and template.sureness is Sureness.PART
        if not evaluates or (at.counter is None and not is_a_part):
            log.evaluation_heading = None
        marked = template_of(template.mask, template.header, True) if evaluates else None
        return structs.replace(row, template=marked) if marked else row

    def _read_again(self, series: Series, early: list[EarlyRow], context: Context) -> None:
        log = context.log
        if series.sent:
            log.send(Retraction(series.number, early[0].offset))
        if self.leader is not None and self.series[self.leader.key] is series:
            self.leader = None
        kept, series.early = series.early, None
        heading, self.side.heading, self.side.evaluation = self.side.heading, None, None
        series.at, series.values, series.streak, series.rounds = Position(), b"", 0, 0
        evaluation, log.held_evaluation = log.held_evaluation, None
        for each in early:
            if row := each.row(series.header):
                self._place(series, row, each.above, context)
        series.early, self.side.heading, log.held_evaluation = kept, heading, evaluation

    def _place(self, series: Series, rows: Rows, above: Position, context: Context) -> PlacedRows:
        log, template, leader = context.log, rows.template, self.leader
        row = series.place(rows, above, log)
        is_whole = template.sureness is Sureness.WHOLE and not template.sums_up
        is_renamed = is_whole and row.roles.metrics.keys().isdisjoint((LOSS, EVAL_LOSS))
        if is_renamed and (not leader or leader.goes_on_at(row.at)):
            row.roles = roles_of(template, structs.replace(series.choice, loss=template.loss))
        is_fresh, metrics = series.streak_began == log.steps, row.roles.metrics
        if is_fresh and row.is_second_print and log.abandoned_epoch is None:
            return row
        series.streak = series.streak + 1 if is_fresh else 1
        if LOSS in metrics:
            if series.believed:
                self._take_loss(row, context)
        elif EVAL_LOSS not in metrics:
            self.side.take_without_loss(row, leader, log)
        elif log.moves or not rows.indented or row.at != Position():
            self.side.take_evaluation(row, leader, log)
        series.note(rows, row.at, log)
        return row

    def _take_loss(self, row: PlacedRows, context: Context) -> None:
        log, leader, at = context.log, self.leader, row.at
        declared = row.template.declared
        if declared and "opens at zero" in declared.flags and at.counter == 0 and row.loss == 0:
            return  # This is the mean of no batches.
        if leader is not None and not log.may_start_over and leader.is_copied_by(row):
            if math.isfinite(leader.loss) and not math.isfinite(row.loss):
                log.send_rows(row.batch(row.roles.metrics, at, leads=False))
        elif leader is not None and leader.is_paused_for(at, log):
            log.evaluating(row.rows.line())
            if at.counter == at.size:
                log.hold_evaluation(row.rows, row.roles.metrics[LOSS], row.series.number)
        elif self._wins_the_lead(row, context):
            if not (leader and leader.stride):
                row = structs.replace(row, at=row.series.with_round(at))
            self._lead(row, self.side.training_metrics(row, log), context)
        else:
            self._take_beside(row, context)

    def _wins_the_lead(self, row: PlacedRows, context: Context) -> bool:
        log, leader, series, key = context.log, self.leader, row.series, row.template.key
        if log.has_users_loss or (row.at.counter is None and context.bars.has_loss):
            return False
        if leader is not None and leader.key == key:
            return not (row.at.counter is None and leader.at.counter and series.has_counter)
        new = Leader(key, row.standing, row.name_of(LOSS), origin=row.rows.origin())
        new.first_offset = row.rows.offsets[0]
        if leader is None:
            self.leader = new
            return True
        is_alike = (new.standing, new.loss_name) == (leader.standing, leader.loss_name)
        if is_alike and leader.goes_on_at(row.at) and not series.beside:
            leader.key = key
            return True
        if not leader.yields_to(row, log):
            return False
        was_a_stray = leader.rows == 1 and not leader.goes_on_at(row.at)
        self.leader = new
        if (new.standing > leader.standing or was_a_stray) and not log.ended:
            self._take_back_losses(leader, context)
        if series.early and series.streak > 1:
            self._read_again(series, series.early[1 - series.streak :], context)
        return True

    def _take_back_losses(self, old: Leader, context: Context) -> None:
        """For a leader that has proved to be a stray line, a summary or a wrong guess."""
        series = self.series[old.key]
        if series.early:
            series.beside, leader = True, self.leader
            self._read_again(series, series.early, context)
            self.leader = leader
        elif series.sureness is Sureness.BEHAVIOUR:
            context.log.send(Renaming(series.number, {LOSS: old.loss_name or "first loss"}))

    def _lead(self, run: PlacedRows, metrics: dict[str, int], context: Context) -> None:
        log, leader, at, leads = context.log, self.leader, run.at, True
        assert leader is not None
        if at.counter is None:
            at = structs.replace(at, epochs=context.bars.confirm_by_epoch(run.rows, at, log))
        elif shared := context.bars.shared_position(at, log):
            at, leads = shared, False
        elif not self._claims_the_counter(run, log):
            scores = {name: slot for name, slot in metrics.items() if is_evaluation(name)}
            self.side.take_summary(structs.replace(run, at=Position()), scores, None, log)
            return
        if at.counter is not None:
            log.release_evaluation()
        batch = run.batch(metrics, at, leads=leads)
        last, before = at, leader.at.counter
        if len(batch) > 1 and run.roles.counter is not None:
            batch.counters = steps = run.rows.counts(run.roles.counter)
            last, before = structs.replace(at, counter=steps[-1]), steps[-2]
        elif len(batch) > 1 and run.roles.epoch is not None:
            batch.epochs = epochs = run.rows.counts(run.roles.epoch)
            last = structs.replace(at, epoch=epochs[-1])
        if last.counter is not None and before is not None and last.counter > before:
            leader.stride = last.counter - before
        leader.at, leader.origin, leader.loss = last, run.rows.origin(-1), batch.metrics[LOSS][-1]
        leader.rows, leader.slots = leader.rows + len(batch), len(run.template.slots)
        self.loss_series, log.loss_subject = leader.key, subject_of(leader.loss_name)
        log.steps, log.lines_after_error = log.steps + len(batch), None
        self.side.note_training(batch, log)
        if last.counter is not None and leads:
            log.move_to(last)
        elif last.epoch is not None and not context.bars.side_is_running:
            log.phase = None  # An epoch's summary ends its evaluation.
        log.send_rows(batch)

    def _claims_the_counter(self, run: PlacedRows, log: Log) -> bool:
        rival = self.series.get(self.side.counting_series)
        is_ahead = log.authority is Authority.HINT and (log.at.counter or 0) > (run.at.counter or 0)
        if is_ahead and rival is not None and not log.ended and rival.sureness is None:
            log.send(Retraction(rival.number))  # It counted something else, such as files loaded.
        if run.series.has_counter or is_ahead:
            self.side.counting_series = ""
        authority = Authority.FRAMEWORK if run.template.declared else Authority.LOSS
        return log.claims_lead(LINES, authority)

    def _take_beside(self, row: PlacedRows, context: Context) -> None:
        """For a loss that is not the training curve's: a summary, a part, or a rival."""
        log, leader = context.log, self.leader
        series, loss = row.series, row.roles.metrics[LOSS]
        metrics = {name: slot for name, slot in row.roles.metrics.items() if is_evaluation(name)}
        taken = {LOSS, ""}
        if leader is not None:
            series.beside |= leader.is_at(row.at)
            may_evaluate = series.number > self.series[leader.key].number and not metrics
            if may_evaluate and not self.side.names_evaluations and leader.is_evaluated_by(row):
                self.side.take_summary(row, {EVAL_LOSS: loss}, leader, log)
                return
            sample = self.series[leader.key].sample_row
            taken.update(slot.name for slot in (sample.template.slots if sample else ()))
        if row.name_of(LOSS) not in taken:
            metrics[row.name_of(LOSS)] = loss
        is_a_rival = row.at.counter is not None and not (series.beside or row.template.sums_up)
        last = leader.loss if leader else context.bars.postfix.loss
        is_news = series.sureness is Sureness.WHOLE and last is not None and math.isfinite(last)
        if (is_a_rival or is_news) and not math.isfinite(row.loss):
            log.send_rows(row.batch({LOSS: loss}, Position(), leads=False))
        self.side.take_summary(row, metrics, leader, log)
