"""Reads one line, or the rows of one template, by handing them to whichever reader knows them."""

import math

from msgspec import Struct, field, structs

from monitor.formats.names import Sureness
from monitor.formats.text import closing
from monitor.formats.text.banner import Banner
from monitor.formats.text.bars.choosing import Bars
from monitor.formats.text.blocks import Blocks
from monitor.formats.text.learning.learner import Context, Learner
from monitor.formats.text.line import OWN_PREFIX, Line
from monitor.formats.text.log import Log
from monitor.formats.text.masking import Token
from monitor.formats.text.messages import act_on, find_message
from monitor.formats.text.overflows import Overflows
from monitor.formats.text.ranks import Ranks
from monitor.formats.text.roles import roles_of
from monitor.formats.text.rows import Rows, row_of
from monitor.formats.text.slots import Role
from monitor.formats.text.step_lines import StepLines
from monitor.formats.text.template import Template
from monitor.formats.text.trainer import TrainerDicts, has_trainers_loss
from monitor.formats.text.user_patterns import UserPatterns
from monitor.model.events import Chatter
from monitor.model.values import EVAL_LOSS

_RESTART = f"{OWN_PREFIX}starting the job again"
_OPENING_BYTES = 512 << 10
_MAY_LACK_A_CUE = {sureness for sureness in Sureness if sureness > Sureness.PART}
_FIRST_CHATTER = 16
_LAST_CHATTER = 4096

PlainLine = tuple[Template | None, list[Token]]
"""The template and the slots of a line that needed nothing but its template to be read."""


class Reader(Struct, omit_defaults=True, dict=True):
    """All that is known of one file. It is its own saved state."""

    log: Log = field(default_factory=Log)
    banner: Banner = field(default_factory=Banner)
    blocks: Blocks = field(default_factory=Blocks)
    bars: Bars = field(default_factory=Bars)
    dicts: TrainerDicts = field(default_factory=TrainerDicts)
    overflows: Overflows = field(default_factory=Overflows)
    ranks: Ranks = field(default_factory=Ranks)
    learner: Learner = field(default_factory=Learner)
    step_lines: StepLines = field(default_factory=StepLines)

    @property
    def context(self) -> Context:
        self.bars.catch_up(self.log)
        return Context(self.log, self.bars, self.overflows)

    @property
    def wants_every_line(self) -> bool:
        is_after_error = self.log.lines_after_error is not None
        return self.blocks.is_open or is_after_error or self.banner.is_sought

    def reads_all_numbers(self, offset: int) -> bool:
        """Whether a line with a decimal in it may be a reading there, though it has no cue."""
        learner, log = self.learner, self.log
        if log.header or learner.sureness in _MAY_LACK_A_CUE:
            return True
        has_loss = learner.loss_series or log.trainer or self.bars.has_loss
        return not has_loss and offset < _OPENING_BYTES

    def read_line(self, line: Line, patterns: UserPatterns | None) -> PlainLine | None:
        """Users' patterns come first, then blocks of several lines, then declarations."""
        log = self.log
        is_our_own = line.inner.startswith(OWN_PREFIX) and not line.inner.startswith(_RESTART)
        if not line.body or is_our_own:
            return None
        line.at = log.clock.read(line.stamp) if line.stamp else None
        if patterns is not None and patterns.read(line, self.context):
            return None
        is_taken, is_of_interest = self.blocks.read(line, log)
        self.read_gathered()
        plain = None if is_taken else self._read_alone(line)
        has_clue = self.ranks.read(line, log)
        may_close = not is_taken and closing.read(line, log)
        if not self.blocks.tracebacks.is_open:
            self.banner.read(line, log)
        return None if is_of_interest or has_clue or may_close else plain

    def read_gathered(self) -> None:
        gathered, self.log.gathered = self.log.gathered, []
        for line in gathered:
            self._read_alone(line)

    def _read_alone(self, line: Line) -> PlainLine | None:
        log = self.log
        message = None if "%|" in line.body else find_message(line)
        if message is not None:
            act_on(*message, line, self.context)
            if "has reading" not in message[0].flags:
                return None
        rows, tokens = row_of(line, log.header)
        if log.lines_after_error is not None and not (message or (rows and rows.template.bar)):
            self._count_chatter(line)
        if rows is not None:
            self.take(rows)
        return None if message else (rows.template if rows else None, tokens)

    def _count_chatter(self, line: Line) -> None:
        log = self.log
        lines = (log.lines_after_error or 0) + 1
        if lines >= _FIRST_CHATTER and lines.bit_count() == 1:
            log.send(Chatter(lines), line)
        log.lines_after_error = lines if lines < _LAST_CHATTER else None

    def take(self, rows: Rows) -> None:
        log, template, context = self.log, rows.template, self.context
        if template.bar is not None:
            self.dicts.take_drawings(rows, log, self.bars)
            return
        rows = self._with_own_times(rows)
        if not log.trainer and has_trainers_loss(rows, log) and not self.bars.bar.last.complete:
            self.learner.retract_bare_losses(log)
        if template.is_dict and self.dicts.take(rows, log, self.bars):
            return
        if template.is_dict or not log.trainer or _has_broken_evaluation(rows):
            before = log.moves
            self.step_lines.take(rows, self.learner, context)
            if template.declared or log.moves > before:
                log.recognise(template.format)

    def take_steps(self, lines: list[Rows]) -> None:
        """Takes the rows of these templates in turn, as the lines of one step after another."""
        if len(lines) == 1:
            self.take(lines[0])
            return
        lines[0], start = self._with_own_times(lines[0]), 0
        steps = self.step_lines.steps_in(lines, self.learner, self.log)
        while start < len(lines[0]):
            stop = start
            if steps and steps[start] > (self.log.at.counter or 0):
                stop = self.step_lines.take_ordinary_steps(lines, start, self.learner, self.context)
            if stop == start:
                stop += 1
                for rows in lines:
                    self.take(rows.pick([start]))
            start = stop

    def _with_own_times(self, rows: Rows) -> Rows:
        """A JSON record may give its time in ISO form, or as Unix seconds or milliseconds."""
        slot = rows.template.by_role.get(Role.TIMESTAMP)
        if slot is None or not rows.template.is_dict:
            return rows
        if not rows.template.slots[slot].is_number:
            times = self.log.clock.read_all(rows.texts(slot)) if b"-" in rows.text(slot) else None
        else:
            times = rows.numbers(slot)
            times = [time / 1000 for time in times] if times[0] > 1e12 else times
            times = times if min(times) > 1e9 and max(times) < 1e10 else None
        return structs.replace(rows, times=times) if times else rows


def _has_broken_evaluation(rows: Rows) -> bool:
    """The Trainer's closing table may be the only place that shows an evaluation loss of NaN."""
    slot = roles_of(rows.template).metrics.get(EVAL_LOSS)
    return slot is not None and not math.isfinite(rows.number(slot))
