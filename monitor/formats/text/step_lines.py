"""Makes one row of the lines that a loop prints for each step, such as a loss and then a norm.

Rows of two templates in turn would reach the store and the detectors one at a time. So once the
same second lines have followed many steps, a step's row waits for them and takes in their numbers.
Any other event sends it on, and a value that is not finite never waits.
"""

from math import isfinite
from operator import lt

from msgspec import Struct

from monitor.formats.text.log import Log
from monitor.formats.text.roles import Roles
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


class StepLines(Struct, omit_defaults=True):
    usual: list[SecondLine] = []
    streak: int = 0
    """How many steps in a row the usual lines have followed."""
    seen: list[SecondLine] = []
    """Since the last training loss."""
    names: list[str] = []
    """Of the metrics that this step has had."""

    @property
    def masks(self) -> list[str]:
        """Those of the lines that a step's row waits for."""
        return [line.mask for line in self.usual] if self.streak >= STEPS_OF_A_HABIT else []

    @property
    def is_step_whole(self) -> bool:
        return self.seen[: len(self.usual)] == self.usual

    def note_steps(self, sent: list[Event], log: Log) -> None:
        """Takes the events that the learner has just sent, of which it may hold the last back."""
        for batch in sent:
            if (
                isinstance(batch, Batch)
                and batch.leads
                and batch.counters
                and LOSS in batch.metrics
            ):
                if len(batch) > 1:
                    self.usual, self.streak = [], 0
                elif self.usual and self.is_step_whole:
                    self.streak = min(self.streak + 1, STEPS_OF_A_HABIT)
                else:
                    self.usual, self.streak = self.seen, 0
                self.seen, self.names = [], list(batch.metrics)
                if self.masks and batch is sent[-1] and _is_finite(batch):
                    log.hold_step()

    def note_side_line(self, row: Rows, roles: Roles, sent: Event, log: Log) -> None:
        """The learner has sent this for a row that is not the training curve's."""
        if not isinstance(sent, Batch) or sent.leads or row.template.declared:
            return
        is_at_step = sent.counters == [log.at.counter] if sent.counters else not sent.epochs
        names = [name for name in sent.metrics if name != EPOCH]
        # A reward may yet be renamed, which can only be done to the rows of its own template.
        if not (is_at_step and names and {*self.names, REWARD}.isdisjoint(names)):
            return
        named = {slot.name: n for n, slot in enumerate(row.template.slots)} | roles.metrics
        slots = {name: named[name] for name in names if name in named}
        if all(name in slots and row.numbers(slots[name]) == sent.metrics[name] for name in names):
            counter = roles.counter if sent.counters else None
            self.seen.append(SecondLine(row.template.mask, slots, counter))
            self.names += names

    def join(self, rows: Rows, log: Log) -> bool:
        """Adds the rows to as many steps that wait. False if they do not wait for these."""
        step = log.held_step
        if step is None or not step.counters:
            return False
        line = self.usual[len(self.seen)]
        if not _goes_with(line, rows, step.counters):
            return False
        step.metrics |= {name: rows.numbers(slot) for name, slot in line.slots.items()}
        step.lines = Evidence.of(step.lines).beside(rows.evidence())
        self.seen.append(line)
        self.names += line.slots
        if self.is_step_whole or not _is_finite(step):
            log.release()
        return True

    def are_whole_steps(self, lines: list[Rows], roles: Roles) -> bool:
        """Whether each training row is a new step's, and would be joined by the rows beside it."""
        first, *others = lines
        if roles.counter is None or len(others) != len(self.masks):
            return False
        steps = first.counts(roles.counter)
        if not all(map(lt, steps, steps[1:])) or len(set(first.origins or ())) > 1:
            return False
        columns = [first.numbers(slot) for slot in roles.metrics.values()]
        for line, rows in zip(self.usual, others, strict=True):
            if not _goes_with(line, rows, steps):
                return False
            columns += map(rows.numbers, line.slots.values())
        return isfinite(sum(map(sum, columns)))

    def hold_steps(self, log: Log) -> None:
        """For whole steps that the learner has just sent at once."""
        self.seen, self.names = [], list(log.hold_step().metrics)


def _goes_with(line: SecondLine, rows: Rows, steps: list[int] | None) -> bool:
    is_alike = rows.template.mask == line.mask
    return is_alike and (line.counter is None or rows.counts(line.counter) == steps)


def _is_finite(batch: Batch) -> bool:
    return all(isfinite(column[-1]) for column in batch.metrics.values())
