"""Works out which of a log's lines are its training curve, and sends their rows.

One series leads: its loss is the run's. The others are evaluations, summaries, headings or side
lines. Every decision is made at a row, so it cannot depend on where the file's bytes were cut.
"""

import math

from msgspec import Struct, field, structs

from monitor.formats.names import Sureness, is_evaluation, is_training, subject_of
from monitor.formats.text.bars import Bars
from monitor.formats.text.log import Authority, Log, Position, batch_of
from monitor.formats.text.overflows import Overflows
from monitor.formats.text.roles import SKIPS, Roles, roles_of
from monitor.formats.text.rows import Rows, number
from monitor.formats.text.series import Early, Series, parsed
from monitor.formats.text.side_lines import LINES, SideLines
from monitor.formats.text.template import Template, template_of
from monitor.model.events import Origin, Phase, Renaming, Retraction, Unit
from monitor.model.values import EVAL_LOSS, LOSS

_MAX_SERIES = 32
_FEW_ROWS = 4
"""A leader with fewer rows may be a stray line, and a rival with as many in a row is none."""
_STRIDES = 4
"""A counter that goes further than this many strides does not simply go on."""
_WIDEST_FIRST_STRIDE = 1000
_UNDER_A_HEADING_BYTES = 400
_NEXT_LINE_BYTES = 100
_STEPPED = 1
"""The place in a standing that says whether the series has a counter."""


class Leader(Struct, omit_defaults=True):
    key: str
    standing: tuple[int, ...]
    loss_name: str
    at: Position = field(default_factory=Position)
    stride: int = 0
    rows: int = 0
    loss: float = 0
    origin: Origin = field(default_factory=Origin)
    """The process whose lines are followed."""

    def goes_on_at(self, at: Position) -> bool:
        if at.counter is None or self.at.counter is None:
            return at.counter == self.at.counter and (at.epoch or 0) > (self.at.epoch or 0)
        if at.epoch is not None and self.at.epoch is not None and at.epoch != self.at.epoch:
            return at.epoch == self.at.epoch + 1
        return 0 < at.counter - self.at.counter <= (_STRIDES * self.stride or _WIDEST_FIRST_STRIDE)

    def is_at(self, at: Position) -> bool:
        return at.counter in (None, self.at.counter) and at.epoch in (None, self.at.epoch)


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

    def take(self, rows: Rows, context: Context) -> None:
        if self.launches != context.log.launches:
            self._begin_launch(context.log)
        start = 0
        while start < len(rows):
            stop = self._take_ordinary_steps(rows, start, context)
            if stop == start:
                stop += 1
                self._take_row(rows.pick(range(start, stop)), context)
            start = stop

    @property
    def sureness(self) -> Sureness | None:
        series = self.series.get(self.loss_series)
        return series.sureness if series else None

    def _begin_launch(self, log: Log) -> None:
        """What was sent for an earlier launch is not taken back."""
        self.launches, self.leader = log.launches, None
        self.side.begin_launch()
        for series in self.series.values():
            series.beside, series.streak, series.at = False, 0, Position()
            if series.sent and series.early is not None:
                series.early, series.sent = [], False

    def _take_ordinary_steps(self, rows: Rows, start: int, context: Context) -> int:
        """Takes at once the rows for which `_take_row` would only move on. Returns the next row."""
        log, leader, template = context.log, self.leader, rows.template
        if leader is None or leader.key != template.key or not self._is_calm(leader, context):
            return start
        series = self.series[leader.key]
        roles = series.roles(template, log)
        if series.early is not None or LOSS not in roles.metrics or leader.rows < _FEW_ROWS:
            return start
        at = series.position(rows, roles, Position(epoch=log.epoch, epochs=log.epochs), start)
        roles = structs.replace(roles, metrics=self.side.with_one_reward(series, rows, roles, log))
        metrics = self._ordinary_metrics(rows, roles, at, leader, start)
        if metrics is None:
            return start
        rows = self._with_ranks(rows, roles)
        rising = roles.epoch if roles.counter is None else roles.counter
        steps = [] if rising is None else rows.counts(rising)
        fixed = [roles.size, roles.epochs, roles.metrics.get(SKIPS)]
        if roles.counter is not None:
            fixed += [None if series.fractional else roles.epoch]
            fixed += [None if self.side.evaluates_each_step else roles.metrics.get(EVAL_LOSS)]
        taken, stop = _ordinary_rows(rows, roles, steps, leader, start, fixed)
        if taken:
            steps = [steps[row] for row in taken] if steps else steps
            self._lead(series, rows.pick(taken), metrics, at, steps, context)
            series.note(rows.pick(taken[-1:]), leader.at, log)
        series.rows += stop - start
        return stop

    def _is_calm(self, leader: Leader, context: Context) -> bool:
        log = context.log
        if log.ended or log.evaluation_heading is not None or self.side.heading is not None:
            return False
        if leader.at.counter is None:
            return not context.bars.bar.authority
        return log.leader == LINES and log.phase is not Phase.EVALUATING

    def _ordinary_metrics(
        self, rows: Rows, roles: Roles, at: Position, leader: Leader, row: int
    ) -> dict[str, int] | None:
        """None if the row needs a closer look."""
        before, metrics = leader.at, roles.metrics
        if (at.size, at.epochs, at.unit, at.rounded_to) != (
            before.size,
            before.epochs,
            before.unit,
            1,
        ):
            return None
        if roles.counter is None:
            is_told_apart = (at.epoch is None) == (roles.epoch is None)
            return metrics if is_told_apart and before.counter is None else None
        if (
            at.epoch != before.epoch
            or before.counter is None
            or rows.count(metrics.get(SKIPS), row)
        ):
            return None
        if EVAL_LOSS in metrics and not self.side.evaluates_each_step:
            is_old = self.side.is_still_on_show(number(rows.text(metrics[EVAL_LOSS], row)))
            return _without_evaluation(metrics) if is_old else None
        return metrics

    def _take_row(self, row: Rows, context: Context) -> None:
        log = context.log
        above = self.side.heading or Position(epoch=log.epoch, epochs=log.epochs)
        if log.evaluation_heading is not None:
            row = self._under_heading(row, above, log)
        series = self._series_for(row)
        if series is None:
            return
        series.rows += 1
        if not row.template.is_evaluation:
            may_guess = not (self.loss_series or context.bars.has_loss)
            if series.learn(row, above, may_guess=may_guess) and series.early:
                self._read_again(series, row.template.key, series.early, context)
        before = series.at
        self._place(series, row, above, context)
        if row.template.declared:
            context.overflows.count_skips(
                row, series.roles(row.template, log), series.at, before, log
            )
        series.keep(row, above)

    def _series_for(self, row: Rows) -> Series | None:
        template = row.template
        if (series := self.series.get(template.key)) is not None:
            return series
        roles = roles_of(template)
        counts = roles.counter is not None or roles.epoch is not None
        may_hide_a_loss = not self.loss_series and len(template.slots) > 1 and not row.indented
        tells = template.loss or template.is_evaluation or self.side.standard_metrics(roles)
        if not (counts or tells or may_hide_a_loss):
            return None
        if len(self.series) >= _MAX_SERIES:
            in_use = (self.loss_series, self.leader and self.leader.key, self.side.pacer)
            idle = (key for key in self.series if key not in in_use)
            del self.series[
                min(idle, key=lambda key: (self.series[key].sent, self.series[key].rows))
            ]
        self.numbered += 1
        series = self.series[template.key] = Series(
            self.numbered, row.line().text[:1000], template.header
        )
        series.early = None if template.is_evaluation else []
        return series

    def _under_heading(self, row: Rows, above: Position, log: Log) -> Rows:
        """Below `Validation:` a plain loss is an evaluation's, until training plainly goes on."""
        template, leader = row.template, self.leader
        if template.loss is None:
            if template.is_evaluation and EVAL_LOSS in roles_of(template).metrics:
                log.evaluation_heading = None
            return row
        series = self.series.get(template.key) or Series(0, "")
        at = series.position(row, series.roles(template, log), Position())
        distance = row.offsets[0] - (log.evaluation_heading or 0)
        is_near, names_both = (
            distance < _UNDER_A_HEADING_BYTES,
            EVAL_LOSS in series.roles(template, log).metrics,
        )
        if names_both or is_training(template.key) or is_training(template.loss):
            evaluates = False
        elif leader is None:
            evaluates = distance < _NEXT_LINE_BYTES and at.counter is None and not at.epoch
        elif at.counter is not None and leader.at.counter is not None:
            is_behind = at.counter < leader.at.counter and at.epoch in (None, leader.at.epoch)
            evaluates = is_behind and (at.size != leader.at.size or not at.size)
        else:
            evaluates = leader.is_at(at) and (
                is_near or not (template.key == leader.key or template.sums_up)
            )
        if not evaluates or at.counter is None:
            log.evaluation_heading = None
        marked = template_of(template.mask, template.header, True) if evaluates else None
        return structs.replace(row, template=marked) if marked else row

    def _read_again(self, series: Series, key: str, early: list[Early], context: Context) -> None:
        if series.sent:
            context.log.send(Retraction(series.number, early[0].offset))
        if self.leader is not None and self.leader.key == key:
            self.leader = None
        kept, series.early = series.early, None
        series.at, series.values, series.streak, series.rounds = Position(), b"", 0, 0
        heading, self.side.heading = self.side.heading, None
        for each in early:
            if row := each.row(series.header):
                self._place(series, row, each.above, context)
        series.early, self.side.heading = kept, heading

    def _place(self, series: Series, row: Rows, above: Position, context: Context) -> None:
        log, template, leader = context.log, row.template, self.leader
        roles = series.roles(template, log)
        row = self._with_ranks(row, roles)
        at = series.position(row, roles, above)
        if LOSS not in roles.metrics and self._has_loss_by_another_name(series, template, at):
            roles = roles_of(template, structs.replace(series.choice, loss=template.loss))
        is_fresh = series.streak_began == log.steps
        if is_fresh and series.is_second_print(row, roles, at):
            return
        series.streak = series.streak + 1 if is_fresh else 1
        if LOSS in roles.metrics and series.believed:
            self._take_loss(series, row, roles, at, context)
        elif EVAL_LOSS in roles.metrics:
            if LOSS not in roles.metrics and (log.moves or not row.indented or at != Position()):
                self.side.take_evaluation(series, row, roles, at, self._stride(), log)
        elif LOSS not in roles.metrics:
            is_leaders = leader is not None and leader.key == template.key
            self.side.take_lossless(
                series, row, roles, at, self._stride(), log, is_leaders=is_leaders
            )
        series.note(row, at, log)

    def _stride(self) -> int | None:
        """None unless lines with a loss count the steps."""
        return None if self.leader is None or self.leader.at.counter is None else self.leader.stride

    def _has_loss_by_another_name(self, series: Series, template: Template, at: Position) -> bool:
        is_whole = template.sureness is Sureness.WHOLE and not template.sums_up
        return is_whole and (self.leader is None or self.leader.goes_on_at(at))

    def _with_ranks(self, rows: Rows, roles: Roles) -> Rows:
        if roles.rank is None:
            return rows
        origins = {rank: Origin(rank=rank) for rank in set(rows.counts(roles.rank))}
        return structs.replace(rows, origins=[origins[rank] for rank in rows.counts(roles.rank)])

    def _take_loss(
        self, series: Series, row: Rows, roles: Roles, at: Position, context: Context
    ) -> None:
        log, leader = context.log, self.leader
        loss = number(row.text(roles.metrics[LOSS]))
        if leader is None and at.counter == 0 and loss == 0 and at.unit is Unit.BATCH:
            return  # This is the mean of no batches.
        if leader is not None and _is_copy(row.origin(), at, leader, log):
            if not math.isfinite(loss):
                log.send_rows(batch_of(row, roles.metrics, at, series.number, leads=False))
        elif leader is not None and _counts_another_set(at, leader, log):
            log.evaluating(row.line())
        elif self._wins_the_lead(series, row, roles, at, context):
            metrics = self.side.with_one_reward(series, row, roles, log)
            shown = metrics.get(EVAL_LOSS) if at.counter is not None else None
            if shown is not None and self.side.is_still_on_show(number(row.text(shown))):
                metrics = _without_evaluation(metrics)
            self._lead(series, row, metrics, self._with_round(series, at), [], context)
        else:
            self._take_beside(series, row, roles, at, loss, log)

    def _with_round(self, series: Series, at: Position) -> Position:
        """A loop that prints only `50/50` again and again has an epoch between each two."""
        is_last = at.counter is not None and at.counter == at.size and at.epochs in (None, 1)
        if is_last and at.unit is not Unit.STEP and at.epoch in (None, series.at.epoch):
            series.rounds += series.at.counter == at.counter and at.unit is Unit.BATCH
        return (
            structs.replace(at, epoch=series.rounds + 1, epochs=None)
            if series.rounds and is_last
            else at
        )

    def _wins_the_lead(
        self, series: Series, row: Rows, roles: Roles, at: Position, context: Context
    ) -> bool:
        log, leader, template = context.log, self.leader, row.template
        if log.has_users_loss or (at.counter is None and context.bars.has_loss):
            return False
        if leader is not None and leader.key == template.key:
            return at.counter is not None or leader.at.counter is None or roles.counter is None
        name = template.slots[roles.metrics[LOSS]].name
        new = Leader(template.key, series.standing(template, roles, at), name, origin=row.origin())
        if leader is None:
            self.leader = new
            return True
        is_alike = new.standing == leader.standing and name == leader.loss_name
        if is_alike and leader.goes_on_at(at) and not series.beside:
            leader.key = new.key
            return True
        # A mean that is near a guessed loss bears the guess out.
        loss = number(row.text(roles.metrics[LOSS]))
        is_its_mean = (
            template.sums_up and at.counter is None and leader.loss / 3 < loss < leader.loss * 3
        )
        if (is_its_mean and leader.at.counter is not None) or not self._displaces(
            series, new, leader, at, log
        ):
            return False
        self._demote(leader, new, at, context)
        if series.early and series.streak > 1:
            self._read_again(series, new.key, series.early[1 - series.streak :], context)
        return True

    def _displaces(
        self, series: Series, new: Leader, leader: Leader, at: Position, log: Log
    ) -> bool:
        is_better = new.standing > leader.standing
        is_finer = (
            is_better and new.standing[_STEPPED] and not leader.standing[-1] * leader.standing[-2]
        )
        if is_better and (
            leader.rows < _FEW_ROWS or new.standing[:2] > leader.standing[:2] or is_finer
        ):
            return True
        has_moved = (at.counter or 0, at.epoch or 0) > (
            series.at.counter or 0,
            series.at.epoch or 0,
        )
        if series.in_bursts or not (has_moved or at == Position()):
            return False
        if new.standing[:3] < leader.standing[:3]:
            return series.streak >= _FEW_ROWS and (leader.rows == 1 or log.ended)
        return series.streak >= (2 if log.ended or leader.rows == 1 else _FEW_ROWS)

    def _demote(self, leader: Leader, new: Leader, at: Position, context: Context) -> None:
        """A leader that was a stray line, a summary or a guess takes its losses back."""
        old, self.leader = self.series[leader.key], new
        was_wrong = new.standing > leader.standing or (
            leader.rows == 1 and not leader.goes_on_at(at)
        )
        if context.log.ended or not was_wrong:
            return
        if old.early:
            old.beside = old.in_bursts = True
            self._read_again(old, leader.key, old.early, context)
            old.in_bursts = False
        elif old.sureness is Sureness.BEHAVIOUR:
            context.log.send(Renaming(old.number, {LOSS: leader.loss_name or "first loss"}))

    def _lead(
        self,
        series: Series,
        rows: Rows,
        metrics: dict[str, int],
        at: Position,
        steps: list[int],
        context: Context,
    ) -> None:
        """`steps` has the counter of each of several rows, or else its epoch."""
        log, leader = context.log, self.leader
        assert leader is not None
        leads = True
        if at.counter is None:
            at = structs.replace(at, epochs=context.bars.confirm_by_epoch(rows.line(), at, log))
        elif shared := context.bars.shared_position(at, log):
            at, leads = shared, False
        elif not self._claims_the_counter(rows.template, at, log):
            scores = {name: slot for name, slot in metrics.items() if is_evaluation(name)}
            if scores:
                log.send_rows(batch_of(rows, scores, Position(), series.number, leads=False))
            return
        batch = batch_of(rows, metrics, at, series.number, leads=leads)
        last, before = at, leader.at.counter
        if steps and at.counter is None:
            batch.epochs, last = steps, structs.replace(at, epoch=steps[-1])
        elif steps:
            batch.counters, last = steps, structs.replace(at, counter=steps[-1])
            before = next((step for step in reversed(steps) if step < steps[-1]), before)
        if last.counter is not None and before is not None and last.counter > before:
            leader.stride = last.counter - before
        self.side.note_training(batch, series)
        leader.at, leader.origin, leader.loss = last, rows.origin(-1), batch.metrics[LOSS][-1]
        leader.rows += len(rows)
        log.steps += len(rows)
        self.loss_series, log.loss_subject = leader.key, subject_of(leader.loss_name)
        series.sent = True
        if last.counter is not None and leads:
            log.move_to(last)
        log.lines_after_error = None
        log.send_rows(batch)

    def _claims_the_counter(self, template: Template, at: Position, log: Log) -> bool:
        pacer = self.series.get(self.side.pacer)
        is_ahead = log.authority is Authority.HINT and (log.at.counter or 0) > (at.counter or 0)
        if is_ahead and pacer is not None and not log.ended and pacer.sureness is None:
            log.send(Retraction(pacer.number))  # It counted something else, such as files loaded.
        self.side.pacer = ""
        return log.leads(LINES, Authority.FRAMEWORK if template.declared else Authority.LOSS)

    def _take_beside(
        self, series: Series, row: Rows, roles: Roles, at: Position, loss: float, log: Log
    ) -> None:
        """For a loss that is not the training curve's: a summary, a part, or a rival."""
        leader, template = self.leader, row.template
        name = template.slots[roles.metrics[LOSS]].name
        repeats = leader is not None and leader.is_at(at)
        series.beside |= repeats
        if (
            leader is not None
            and repeats
            and self._evaluates_unnamed(series, template, at, loss, log)
        ):
            scores = structs.replace(roles, metrics={EVAL_LOSS: roles.metrics[LOSS]})
            self.side.take_evaluation(series, row, scores, at, self._stride(), log, is_named=False)
            return
        sample = leader and parsed(self.series[leader.key].sample, self.series[leader.key].header)
        taken = {slot.name for slot in sample.template.slots} if sample else set()
        metrics = {key: slot for key, slot in roles.metrics.items() if is_evaluation(key)}
        if name and name != LOSS and name not in taken:
            metrics[name] = roles.metrics[LOSS]
        if (
            not math.isfinite(loss)
            and at.counter is not None
            and not (series.beside or template.sums_up)
        ):
            log.send_rows(
                batch_of(row, {LOSS: roles.metrics[LOSS]}, Position(), series.number, leads=False)
            )
        self.side.take_summary(series, row, metrics, at, self._stride(), log)

    def _evaluates_unnamed(
        self, series: Series, template: Template, at: Position, loss: float, log: Log
    ) -> bool:
        """A second plain loss for the same step is an evaluation's, if no line names one."""
        leader = self.leader
        assert leader is not None
        is_plain = series.sureness is Sureness.WHOLE and not (template.sums_up or template.declared)
        says_training = is_training(template.key) or is_training(template.loss or "")
        if (
            not is_plain
            or says_training
            or series.streak > 1
            or math.isclose(loss, leader.loss, rel_tol=1e-3)
        ):
            return False
        if EVAL_LOSS in roles_of(template, series.choice).metrics or self.side.names_evaluations:
            return False
        if at.counter is None:
            return leader.at.counter is None and (
                is_training(leader.key) or is_training(leader.loss_name)
            )
        return log.steps - series.streak_began > 1


def _without_evaluation(metrics: dict[str, int]) -> dict[str, int]:
    return {name: slot for name, slot in metrics.items() if not is_evaluation(name)}


def _is_copy(origin: Origin, at: Position, leader: Leader, log: Log) -> bool:
    """Whether another process tells of a step that the followed one has told, or will."""
    if origin == leader.origin or log.ended:
        return False
    if at.counter is None and at.epoch is None:
        return origin.rank is not None and leader.origin.rank is not None
    if at.counter is not None and leader.at.counter is None:
        return False
    return not leader.goes_on_at(at)


def _counts_another_set(at: Position, leader: Leader, log: Log) -> bool:
    """Many loops print a validation's batches just as they print training's, but for the size."""
    before = leader.at
    if at.unit is Unit.BATCH and at.epoch is not None and log.phase is Phase.EVALUATING:
        return at.epoch == before.epoch and before.counter == before.size
    if not at.size or not before.size or at.size == before.size or log.failed:
        return False
    same_epoch = at.epoch == before.epoch and (at.epoch is not None or at.unit is Unit.BATCH)
    is_at_the_end = (before.counter or 0) + leader.stride >= before.size
    if same_epoch and is_at_the_end:
        return at.size < before.size or at.unit is Unit.BATCH
    is_behind = same_epoch or (at.counter or 0) < (before.counter or 0)
    return log.phase is Phase.EVALUATING and is_behind and at.size < before.size


def _ordinary_rows(
    rows: Rows, roles: Roles, steps: list[int], leader: Leader, start: int, same: list[int | None]
) -> tuple[list[int], int]:
    """The rows from `start` on that only move on, less other ranks' copies, and where they end."""
    fixed = rows.getter(same)
    records, origins, origin, size = rows.records, rows.origins, leader.origin, leader.at.size
    usual, loss = fixed(records[start]), rows.first + roles.metrics[LOSS]
    last = (leader.at.epoch if roles.counter is None else leader.at.counter) or 0
    if origins is None and origin != Origin():
        return [], start
    taken: list[int] = []
    for row in range(start, len(records)):
        step = steps[row] if steps else last + 1
        if fixed(records[row]) != usual or step == size:
            return taken, row
        if origins is not None and origins[row] != origin:
            if not 0 <= step <= last or not math.isfinite(number(records[row][loss])):
                return taken, row
        elif step > last:
            taken.append(row)
            last = step
        else:
            return taken, row
    return taken, len(records)
