"""Makes one row of the lines that a loop prints for each step, such as a loss and then a norm.

Rows of two templates in turn would reach the store and the detectors one at a time. So once the
same second lines have followed many steps, a step's row waits for them and takes in their numbers.
Any other event sends it on, and a value that is not finite never waits.
"""

from math import isfinite
from operator import lt

from msgspec import Struct

from monitor.formats.text.learning.learner import Context, Learner
from monitor.formats.text.log import Log
from monitor.formats.text.roles import Choice, Roles, roles_of
from monitor.formats.text.rows import Evidence, Rows
from monitor.model.events import Batch, Event
from monitor.model.values import EPOCH, LOSS, REWARD

STEPS_OF_A_HABIT = 500
"""In a log so long, it matters little if a row is shown a line late."""


class SecondLine(Struct, array_like=True):
    mask: str
    slots: dict[str, int]
    """Of its metrics, by their stored names."""
    counter: int | None

    def is_in(self, rows: Rows, steps: list[int] | None) -> bool:
        """Whether these rows are such lines, one for each of those steps."""
        is_alike = rows.template.mask == self.mask
        return is_alike and (self.counter is None or rows.counts(self.counter) == steps)


class StepLines(Struct, omit_defaults=True):
    """It stands before the learner, which no longer sees the lines that are joined."""

    usual: list[SecondLine] = []
    streak: int = 0
    """How many steps in a row the usual lines have followed."""
    seen: list[SecondLine] = []
    """Since the last training loss."""
    names: list[str] = []
    """Of the metrics that this step has had."""

    @property
    def awaited(self) -> list[SecondLine]:
        return self.usual if self.streak >= STEPS_OF_A_HABIT else []

    @property
    def _is_step_whole(self) -> bool:
        return self.seen[: len(self.usual)] == self.usual

    def take(self, rows: Rows, learner: Learner, context: Context) -> None:
        log = context.log
        is_training = rows.template.key == learner.loss_series
        if not self.names or (is_training and LOSS in _roles_of(rows, learner, log).metrics):
            self._pass_on(rows, learner, context)
            return
        for row in (rows.pick([n]) for n in range(len(rows))):
            if not self._join(row, learner, log) and (sent := self._pass_on(row, learner, context)):
                self._note_side_line(row, _roles_of(row, learner, log), sent[-1], log)

    def _pass_on(self, rows: Rows, learner: Learner, context: Context) -> list[Event]:
        """Returns what the learner sent for them."""
        log = context.log
        known = len(log.events) + (log.held_step is not None)
        learner.take(rows, context)
        sent = log.events[known:]
        for batch in (event for event in sent if isinstance(event, Batch)):
            if batch.leads and batch.counters and LOSS in batch.metrics:
                self._note_steps(batch)
                if self.awaited and batch is sent[-1] and _is_finite(batch):
                    log.hold_step()
        return sent

    def _note_steps(self, batch: Batch) -> None:
        if len(batch) > 1:
            self.usual, self.streak = [], 0
        elif self.usual and self._is_step_whole:
            self.streak = min(self.streak + 1, STEPS_OF_A_HABIT)
        else:
            self.usual, self.streak = self.seen, 0
        self.seen, self.names = [], list(batch.metrics)

    def _note_side_line(self, row: Rows, roles: Roles, sent: Event, log: Log) -> None:
        if not isinstance(sent, Batch) or sent.leads or row.template.declared:
            return
        is_at_step = sent.counters == [log.at.counter] if sent.counters else not sent.epochs
        names = [name for name in sent.metrics if name != EPOCH]
        # A reward may yet be renamed, which can only be done to the rows of its own template.
        if not (is_at_step and names and {*self.names, REWARD}.isdisjoint(names)):
            return
        named = {slot.name: n for n, slot in enumerate(row.template.slots)} | roles.metrics
        if all(name in named and row.numbers(named[name]) == sent.metrics[name] for name in names):
            slots = {name: named[name] for name in names}
            counter = roles.counter if sent.counters else None
            self.seen.append(SecondLine(row.template.mask, slots, counter))
            self.names += names

    def _join(self, rows: Rows, learner: Learner, log: Log) -> bool:
        """Adds the rows to as many steps that wait. False if they do not wait for these."""
        step = log.held_step
        if step is None or not step.counters:
            return False
        line = self.usual[len(self.seen)]
        if not line.is_in(rows, step.counters):
            return False
        step.metrics |= {name: rows.numbers(slot) for name, slot in line.slots.items()}
        step.lines = Evidence.of(step.lines).beside(rows.evidence())
        self.seen.append(line)
        self.names += line.slots
        if series := learner.series.get(rows.template.key):
            series.rows += len(rows)
        if self._is_step_whole or not _is_finite(step):
            log.release()
        return True

    def steps_in(self, lines: list[Rows], learner: Learner, log: Log) -> list[int]:
        """The steps of these lines, if each is a new one, with just the lines that it awaits."""
        first, *others = lines
        roles = _roles_of(first, learner, log)
        if roles.counter is None or len(others) != len(self.awaited) or log.trainer:
            return []
        steps = first.counts(roles.counter)
        columns = [first.numbers(slot) for slot in roles.metrics.values()]
        for line, rows in zip(self.awaited, others, strict=True):
            if not line.is_in(rows, steps):
                return []
            columns += map(rows.numbers, line.slots.values())
        are_new = all(map(lt, steps, steps[1:])) and len(set(first.origins or ())) < 2
        return steps if are_new and isfinite(sum(map(sum, columns))) else []

    def take_ordinary_steps(
        self, lines: list[Rows], start: int, learner: Learner, context: Context
    ) -> int:
        """Takes at once the steps from `start` on that only move on. Returns the next."""
        if not (self.awaited and self._is_step_whole):
            return start
        stop = learner.take_ordinary_steps(lines[0], start, context)
        if stop > start:
            self.seen, self.names = [], list(context.log.hold_step().metrics)
            for rows in lines[1:]:
                self._join(rows.pick(range(start, stop)), learner, context.log)
        return stop


def _roles_of(rows: Rows, learner: Learner, log: Log) -> Roles:
    series = learner.series.get(rows.template.key)
    return roles_of(rows.template, series.choice if series else Choice(), log.loss_subject)


def _is_finite(batch: Batch) -> bool:
    return all(isfinite(column[-1]) for column in batch.metrics.values())
