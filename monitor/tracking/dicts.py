"""Places the Trainer's dicts, and notices when their steps must be worked out again."""

from collections.abc import Callable

from monitor.model.events import Reading
from monitor.model.run import Attempt
from monitor.model.signals import Fidelity, Record
from monitor.model.values import EPOCH, LOSS
from monitor.tracking.cadence import ENOUGH_ANCHORS
from monitor.tracking.counting import Counter, is_twin
from monitor.tracking.readings import BESIDE_THE_BAR, Placer
from monitor.tracking.state import Lane, Ledger


class DictPlacer:
    def __init__(self, placer: Placer) -> None:
        self.placer, self.course = placer, placer.course
        self.state, self.run, self.outlet = placer.state, placer.run, placer.outlet

    def place(self, lane: Lane, reading: Reading) -> None:
        if LOSS in reading.metrics:
            self._place_loss(lane, reading)
        else:
            self._place_evaluation(lane, reading)

    def mark(self, lane: Lane, step: int) -> None:
        """The bar was wiped at this step to make room for a dict."""
        attempt, ledger = self.course.of(lane)
        cadence = ledger.cadence
        # The last step is wiped for the closing summary, whether or not it is on the beat.
        is_last = attempt.finished or step == attempt.total_steps
        if step > cadence.last_mark and not is_last:
            cadence.last_mark = step
            cadence.marked += 1
            if cadence.note(cadence.marks, step):
                self.revise(attempt, ledger)

    def end_burst(self, lane: Lane, bar: int) -> None:
        """The first bar after some dicts: all that were printed so far have arrived."""
        attempt, ledger = self.course.of(lane)
        cadence = ledger.cadence
        if cadence.bursts and not cadence.marks:
            fitted = cadence.fit(bar - (attempt.resumed_from or 0))
            if fitted is not None and fitted != cadence.fitted and cadence.fits < ENOUGH_ANCHORS:
                cadence.fitted, cadence.fits = fitted, cadence.fits + 1
                self.revise(attempt, ledger)

    def revise(self, attempt: Attempt, ledger: Ledger) -> None:
        self._guess_origin(attempt, ledger)
        self._inherit_interval(attempt, ledger)
        total = self.run.planned_steps(attempt)
        if total and (ledger.stated_step or 0) > total:
            total = None
        rule = ledger.cadence.rule(attempt, self.run.config, total)
        if rule != ledger.counter.rule:
            ledger.counter.follow(rule, ledger.cadence.dicts)
            if ledger.cadence.dicts or ledger.cadence.evals:
                self.outlet.pending.recount.add(attempt.number)
                self.recounted(attempt.number)

    def recounter(self, number: int) -> Callable[[Record], int | None]:
        """To be called on each of the attempt's counted records in turn, then `recounted`."""
        ledger = self.state.ledgers[number - 1]
        counter = ledger.counter = Counter(ledger.counter.rule)

        def step_of(record: Record) -> int | None:
            if record.bar_step == BESIDE_THE_BAR:
                return None if ledger.adrift else record.step
            return counter.count(record.metrics, record.bar_step)

        return step_of

    def recounted(self, number: int) -> None:
        attempt, ledger = self.run.attempts[number - 1], self.state.ledgers[number - 1]
        known = [step for step in (ledger.stated_step, _counted_step(ledger)) if step is not None]
        attempt.step = max(known, default=None)

    def _place_loss(self, lane: Lane, reading: Reading) -> None:
        metrics, epoch = reading.metrics, reading.metrics.get(EPOCH)
        counted_to = self.course.of(lane)[1].counter.step or 0
        bar_moved = lane.stint.bar_is_new and (lane.stint.bar or 0) > counted_to
        if not bar_moved and metrics[LOSS] and metrics == lane.stint.last_dict:
            return  # another node or a callback printed it too
        if is_twin(metrics, lane.stint.last_dict):
            self._place_twin(lane, reading)
            return
        self._find_attempt(lane, reading, epoch)
        stint = lane.stint
        attempt, ledger = self.course.of(lane)
        cadence = ledger.cadence
        bar = stint.bar if stint.bar_is_new else None
        stint.bar_is_new, stint.epoch, stint.last_dict = False, epoch, metrics
        stint.dicts += 1
        self.placer.show_life(lane, attempt, ledger, reading.line)
        if stint.dicts <= cadence.dicts:
            return
        news = cadence.dicts < 3
        if news and epoch is not None:
            cadence.epochs.append(epoch)
        if bar is None and cadence.dicts and not cadence.bursts:
            news = cadence.bursts = True
        elif bar is not None and not cadence.bursts:
            news |= cadence.note(cadence.beside, bar)
        if news:
            self.revise(attempt, ledger)
        cadence.dicts += 1
        step = ledger.counter.count(metrics, bar)
        if step is not None and (stint.bar is None or step > (stint.step or 0)):
            stint.step = step
        if (_counted_step(ledger) or 0) > (attempt.step or 0):
            self.course.advance(lane.source_id, attempt, ledger, step, reading.line)
        elif step is None:
            self.outlet.pending.moved = True
        self._keep(lane, reading, step, bar)

    def _place_twin(self, lane: Lane, reading: Reading) -> None:
        ledger, known = self.course.of(lane)[1], lane.stint.last_dict
        if lane.stint.dicts == ledger.cadence.dicts and ledger.counter.step is not None:
            self._keep(lane, reading, ledger.counter.step, None)
        elif lane.stint.dicts == ledger.cadence.dicts:
            # With no step to make them one, only what the first did not say is kept.
            reading.metrics = {name: v for name, v in reading.metrics.items() if name not in known}
            self.placer.keep(lane, reading, None, Fidelity.PRINTED)

    def _place_evaluation(self, lane: Lane, reading: Reading) -> None:
        self.course.catch_up(lane, None)
        attempt, ledger = self.course.of(lane)
        stint, cadence = lane.stint, ledger.cadence
        stint.evals += 1
        if stint.evals <= cadence.evals:
            return
        if cadence.dicts == cadence.evals == 0:
            self.revise(attempt, ledger)
        cadence.evals += 1
        # Before training, the bar beside an evaluation is the evaluation's own.
        is_own_bar = (
            not attempt.trained and stint.bar is not None and stint.bar == attempt.total_steps
        )
        bar = (attempt.resumed_from or 0) if is_own_bar else stint.bar
        if is_own_bar:
            self.course.forget_doubtful_bar(lane)
        step = ledger.counter.count(reading.metrics, bar)
        self.outlet.pending.moved = True
        self._keep(lane, reading, step, bar)

    def _keep(self, lane: Lane, reading: Reading, step: int | None, bar: int | None) -> None:
        stint = lane.stint
        timed = bar is not None and stint.clock_offset is not None and stint.elapsed is not None
        if reading.at is None and timed:
            reading.at = (stint.clock_offset or 0) + (stint.elapsed or 0)
        self.placer.keep(lane, reading, step, Fidelity.COUNTED, bar)

    def _find_attempt(self, lane: Lane, reading: Reading, epoch: float | None) -> None:
        before = lane.stint.epoch
        if epoch is not None and before is not None and epoch < before:
            self.course.restart(lane, reading.at, reading.line)
        while lane.stint.attempt < len(self.run.attempts):
            stint, counter = lane.stint, self.course.of(lane)[1].counter
            fresh = stint.dicts == self.course.of(lane)[1].cadence.dicts
            # A killed job loses what was in its buffer; the epoch then shows the leap.
            rough = counter.step_at(epoch) if fresh and (counter.epoch or 0) >= 0.1 else None
            step = max(counter.expected() or 0, int(0.9 * (rough or 0))) if fresh else None
            self.course.catch_up(lane, step)
            if lane.stint is stint:
                return

    def _inherit_interval(self, attempt: Attempt, ledger: Ledger) -> None:
        if attempt.number > 1 and attempt.resumed_from:
            earlier = self.state.ledgers[attempt.number - 2].counter.rule.interval or 1
            cadence = ledger.cadence
            fits = earlier > 1 and not any(mark % earlier for mark in cadence.marks)
            cadence.inherited = earlier if fits else None

    def _guess_origin(self, attempt: Attempt, ledger: Ledger) -> None:
        cadence = ledger.cadence
        if attempt.number == 1 or attempt.resumed_from or cadence.beside or cadence.marks:
            return
        earlier = self.state.ledgers[attempt.number - 2].counter
        step, interval = earlier.step_at(next(iter(cadence.epochs), None)), earlier.rule.interval
        if step and interval:
            cadence.origin = max(0, round(step / interval) - 1) * interval


def _counted_step(ledger: Ledger) -> int | None:
    """A bar that marks each dict is alive, and knows better than a count how far the run is."""
    return None if ledger.cadence.marks else ledger.counter.step
