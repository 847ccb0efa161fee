"""Picks the training bar out of the many that a job draws.

A drawing goes on from the training bar, replaces it, or is a side bar's, such as an evaluation's.
An unlabelled bar is followed as a guess, until a loss or a Trainer dict beside it bears it out.
"""

from msgspec import Struct, field, structs

from monitor.formats.text.bars.drawing import MAY_TRAIN, Counts
from monitor.formats.text.bars.training_bar import BAR, TEMPLATE, Drawing, Postfix, TrainingBar
from monitor.formats.text.line import NO_LINE, Line
from monitor.formats.text.log import Authority, Log, Position
from monitor.formats.text.roles import roles_of
from monitor.formats.text.rows import Rows
from monitor.model.events import Activity, Launch, Phase, Progress, Unit
from monitor.model.values import EVAL_LOSS, LOSS

_LAGGING_RANK_STEPS = 2
_LAGGING_RANK_SECONDS = 1
_LEAP_OF_A_RESUME = 10
_PATIENCE_WITH_RIVAL = 50
_SECONDS_WITHOUT_A_DRAWING = 2
OPENING_MOVES = 3


class Bars(Struct, omit_defaults=True):
    bar: TrainingBar = field(default_factory=TrainingBar)
    postfix: Postfix = field(default_factory=Postfix)
    side: Drawing | None = None
    """The last drawing of any other bar."""
    side_is_rival: bool = False
    """That bar may yet prove to be the training bar."""
    side_is_last: bool = False
    """It was drawn after the training bar."""
    top: Drawing | None = None
    """The opening of the bar on the top row, below which others may be nested."""
    evaluation_label: str = ""
    """That of the first evaluation's bar to show a loss, which stands for all the sets."""
    wiped: bool = False
    """tqdm has blanked its bar since the last drawing, as it does to print a line."""
    launches: int = 0

    @property
    def has_loss(self) -> bool:
        return self.postfix.loss is not None

    @property
    def side_is_running(self) -> bool:
        return self.side is not None and self.side_is_last and not self.side.complete

    def catch_up(self, log: Log) -> None:
        if self.launches != log.launches:
            self.launches, self.bar = log.launches, TrainingBar()
            self.side, self.side_is_last = None, False

    def take_drawing(self, row: Rows, log: Log) -> None:
        drawing, line = self._drawing_in(row), row.line()
        if not (drawing.nested or drawing.count or self.bar.nested):
            self.top = drawing
        wiped, self.wiped = self.wiped, False
        self.postfix.evaluated |= drawing.counts is Counts.EVALUATING
        claim = self._claim(drawing, log)
        if claim and self.bar.is_continued_by(drawing, log):
            went_back = self.bar.is_ahead_of(drawing, log)
            is_ours = not went_back or self._start_over(drawing, line, log)
            self.bar.authority = max(self.bar.authority, claim if is_ours else Authority.NONE)
        elif is_ours := bool(claim) and self._yields_to(drawing, log, claim, wiped=wiped):
            self._replace(drawing, line, log, claim)
        else:
            self._note_side(drawing, line, log, rival=bool(claim))
            if drawing.counts is Counts.EPOCHS and self.bar.last.epochs in (None, drawing.total):
                self._take_bar_of_epochs(drawing, row, line, log)
            elif drawing.counts is Counts.EVALUATING and drawing.count:
                self._take_evaluation_bar(drawing, row, log)
        if is_ours:
            self._advance(drawing, row, line, log, wiped=wiped)

    def _drawing_in(self, row: Rows) -> Drawing:
        """Whatever its label, the bar that the training bar is nested in counts epochs."""
        drawing = Drawing.of(row)
        is_top = self.top is not None and self.top.total == drawing.total and not drawing.nested
        if is_top and self.bar.nested and drawing.total != self.bar.last.total:
            drawing.counts = Counts.EPOCHS
        return drawing

    def _counts_an_epoch(self, drawing: Drawing) -> bool:
        return drawing.nested and self.top is not None and self.top.counts is Counts.EPOCHS

    def _claim(self, drawing: Drawing, log: Log) -> Authority:
        """How much a bar looks like the training bar."""
        if drawing.has_loss and drawing.counts in MAY_TRAIN:
            return Authority.LOSS
        if drawing.counts not in (Counts.UNLABELLED, Counts.TRAINING):
            return Authority.NONE
        is_named = drawing.counts is Counts.TRAINING or drawing.is_the_plan(log)
        is_sure = is_named or self._counts_an_epoch(drawing) or self._is_among_dicts(drawing, log)
        return Authority.BAR if is_sure else Authority.GUESS

    def _is_among_dicts(self, drawing: Drawing, log: Log) -> bool:
        """A copy of a terminal has the Trainer's bar only where a line broke it, and at the end."""
        is_new = self.bar.authority <= Authority.GUESS and not self._is_side(drawing)
        has_run = drawing.count > 0 and drawing.elapsed != 0
        return self.bar.has_dicts and is_new and has_run and (log.finished or not drawing.complete)

    def _is_side(self, drawing: Drawing) -> bool:
        return self.side is not None and self.side.total == drawing.total

    def _start_over(self, drawing: Drawing, line: Line, log: Log) -> bool:
        """A bar like the training bar is behind it: a new epoch, a new launch or a slow rank."""
        bar, last = self.bar, self.bar.last
        if last.epoch is not None and drawing.epoch is not None:
            # A new epoch's bar is first drawn with the old label and the old numbers.
            is_stale = drawing.count == 0 and (drawing.epoch > last.epoch or last.complete)
            if is_stale and not (log.ended and drawing.epoch < last.epoch):
                return False
        elif last.epoch is not None and not (drawing.count or log.ended):
            return False  # The label, which is set after the first drawing, will tell.
        elif bar.rolls_over(log) and not log.trainer and not log.failed:
            if drawing.count:
                bar.begin_round(drawing, line, log)
            return drawing.count > 0
        is_relaunched = log.ended or self._is_relaunched(drawing, log)
        if is_relaunched:
            self._replace(drawing, line, log, self._claim(drawing, log))
        return is_relaunched

    def _is_relaunched(self, drawing: Drawing, log: Log) -> bool:
        """Where ranks share a file, a slower one draws its bar just behind the others'."""
        bar, last = self.bar, self.bar.last
        restarted = drawing.count == 0 or (drawing.elapsed or 0) < (last.elapsed or 0) / 2
        if drawing.epoch != last.epoch:
            return restarted or drawing.count < (drawing.total or 0) / 2 or last.complete
        is_soon = (last.elapsed or 0) - (drawing.elapsed or 0) <= _LAGGING_RANK_SECONDS
        lags = (bar.labelled and is_soon) or 0 < last.count - drawing.count <= _LAGGING_RANK_STEPS
        return (restarted and not lags) or (log.epoch or 0) < (bar.heading or 0)

    def _yields_to(self, drawing: Drawing, log: Log, claim: Authority, *, wiped: bool) -> bool:
        """Whether a bar of another length takes the training bar's place."""
        bar, is_side = self.bar, self._is_side(drawing)
        if bar.has_dicts and max(claim, bar.authority) is Authority.GUESS:
            # The Trainer's evaluation bar has no label either, but it is not wiped for dicts.
            return log.failed or (wiped and is_side and self.side_is_rival and drawing.count > 0)
        if not bar.authority or claim > bar.authority:
            # Below a bar labelled as training's, an unlabelled one with a loss is an evaluation's.
            evaluates = bar.labelled and bar.moves and drawing.counts is not Counts.TRAINING
            return not evaluates and not (log.finished and claim is Authority.GUESS)
        is_going_on = is_side and self.side_is_last
        if (drawing.nested and not bar.nested) or (is_going_on and not self.side_is_rival):
            return False
        if bar.authority is Authority.GUESS:
            # Of two guesses the later is the likelier, since data is loaded before training.
            is_over = log.finished or log.phase is Phase.EVALUATING
            return not is_over and (log.failed or not bar.last.is_interrupted_by(drawing))
        if drawing.counts is Counts.TRAINING:
            return not bar.moves or log.ended
        # A relaunch with another plan shows in a bar that goes on while ours stands unfinished.
        outlasts = log.failed or (drawing.count > _PATIENCE_WITH_RIVAL and not bar.last.complete)
        wins = wiped or (claim is Authority.LOSS and outlasts)
        return is_going_on and drawing.count > 0 and wins

    def _replace(self, drawing: Drawing, line: Line, log: Log, claim: Authority) -> None:
        """The old bar was an earlier launch's or, if only a guess, counted something else."""
        old, heading = self.bar, (log.epoch, log.epochs)
        is_doubtful = old.authority is Authority.GUESS
        was_cut_short = log.failed and old.moves > 0 and not old.last.complete
        if log.leader == BAR and (old.authority > Authority.GUESS or was_cut_short):
            log.launch(line)
            log.epoch, log.epochs = heading
        elif is_doubtful and log.leader == BAR and not (log.failed or old.has_dicts):
            log.forget_bar()
        bar = TrainingBar(structs.replace(drawing, count=0), claim, nested=drawing.nested)
        self.bar, self.launches, self.side = bar, log.launches, None
        bar.labelled, bar.heading = drawing.counts is Counts.TRAINING, log.epoch
        bar.may_repeat = self._counts_an_epoch(drawing)
        bar.longest_done = max(old.longest_done, old.last.count * is_doubtful * old.last.complete)
        counts_steps = drawing.is_the_plan(log) or "step" in drawing.label.lower()
        is_in_epoch = log.epoch is not None or bar.may_repeat
        is_headed = is_in_epoch and claim > Authority.GUESS and not counts_steps
        if is_headed or (drawing.label == "Training" and "Lightning" in log.formats):
            bar.unit = Unit.BATCH

    def _advance(self, drawing: Drawing, row: Rows, line: Line, log: Log, *, wiped: bool) -> None:
        bar, last = self.bar, self.bar.last
        if not drawing.complete or drawing.has_loss:  # A full bar may only be closing.
            log.release_evaluation()
        is_closing = bar.may_be_closing(drawing, log)
        bar.closed = is_closing or (bar.closed and drawing.count == last.count)
        # A bare bar that is wiped and drawn again has made room for a Trainer dict at this step.
        is_logged = wiped and not (self.side_is_last or bar.labelled or drawing.has_loss)
        is_logged = is_logged and drawing.count not in (0, bar.logged_count)
        if bar.moves == 0 and drawing.count > 0:
            self._note_first_move(drawing, line, log)
        if drawing.epoch is not None:
            self._note_epoch(drawing.epoch, log)
        moved = drawing.count > (last.count if drawing.epoch == last.epoch else 0)
        is_slow = drawing.elapsed is None or drawing.elapsed > _SECONDS_WITHOUT_A_DRAWING
        bar.is_sparse |= moved and drawing.complete and not last.count and is_slow
        bar.last, bar.moves, self.side_is_last = drawing, bar.moves + moved, False
        bar.heading = log.epoch if bar.unit is Unit.STEP else bar.heading
        bar.reported_at = min(bar.reported_at, drawing.elapsed or 0)
        if is_logged:
            bar.logged_count, bar.authority = drawing.count, max(bar.authority, Authority.BAR)
            bar.reported_at = (drawing.elapsed if moved else last.elapsed) or 0
        if is_closing:
            log.send(structs.replace(bar.progress(line, log), closing=True, elapsed=None))
        elif not log.claims_lead(BAR, bar.authority):
            self._note_outranked(drawing, line, log)
        else:
            self._report(row, line, log, moved=moved, logged=is_logged)
        bar.drawn_at_move = log.moves + (log.held_row is not None)

    def _report(self, row: Rows, line: Line, log: Log, *, moved: bool, logged: bool) -> None:
        bar, last = self.bar, self.bar.last
        is_news = moved or log.at.counter is None
        if logged:
            log.send(structs.replace(bar.progress(line, log), logged=True))
        else:
            # Lightning may show an evaluation a step late. Other loops set it with the loss.
            if bar.first_epoch is not None:
                bar.take_evaluation(row, self.postfix, log)
            bar.follow(row, [(last.count, last.elapsed)], last.count - is_news, self.postfix, log)
            bar.take_evaluation(row, self.postfix, log)
        if is_news and not last.has_loss and (bar.moves <= OPENING_MOVES or last.complete):
            log.release()
        log.moves, log.steps = log.moves + moved, log.steps + moved
        log.move_to(bar.position(log))

    def _note_epoch(self, epoch: int, log: Log) -> None:
        bar = self.bar
        if bar.last.epoch not in (None, epoch):
            log.release()
            bar.rounds += 1
        if "Lightning" in log.formats:
            bar.unit, bar.first_epoch = Unit.BATCH, 0
        elif bar.unit is Unit.STEP:
            bar.unit = Unit.STEP_OR_BATCH

    def _note_outranked(self, drawing: Drawing, line: Line, log: Log) -> None:
        """Lines give the steps, so the bar only shows that the job is alive."""
        log.sign_of_life = Activity(log.phase or Phase.PREPARING, provisional=True)
        # Rich draws its bar into a file only once, as the job ends.
        is_reached = 0.99 * drawing.count <= (log.at.counter or 0) <= drawing.count
        if drawing.complete and self.bar.moves == 1 and log.at.unit is Unit.STEP and is_reached:
            log.finish(line)

    def _note_first_move(self, drawing: Drawing, line: Line, log: Log) -> None:
        """The bar of a resumed job opens at 0, and then leaps to the checkpoint's step."""
        bar = self.bar
        if log.authority > bar.authority and log.leader != BAR:
            return
        was_at_zero = log.leader == BAR and log.at.counter == 0 and not bar.has_dicts
        leapt = was_at_zero and drawing.count > _LEAP_OF_A_RESUME and not drawing.has_values
        if leapt and not (log.resumed or drawing.complete) and bar.unit is Unit.STEP:
            log.send(Launch(drawing.count - 1, leapt=True), line)
        elif log.failed and (bar.authority > Authority.GUESS or log.at.counter == 0):
            log.send(Launch(), line)
        log.resumed = False

    def _note_side(self, drawing: Drawing, line: Line, log: Log, *, rival: bool) -> None:
        earlier, phase, rival = self.side, drawing.phase(log), rival and not drawing.nested
        is_alike = earlier is not None and earlier.label == drawing.label and self._is_side(drawing)
        # Each rank may draw its own, a little behind the others.
        if earlier is not None and is_alike and drawing.count >= earlier.count / 2:
            rival = rival and self.side_is_rival
            if drawing.count > earlier.count:
                log.sign_of_life = Activity(phase, provisional=True, line=line.evidence)
        else:
            log.send(Activity(phase), line)
            log.sign_of_life = None
        self.side, self.side_is_rival, self.side_is_last = drawing, rival, True

    def _take_bar_of_epochs(self, drawing: Drawing, row: Rows, line: Line, log: Log) -> None:
        if drawing.has_loss and max(self.bar.authority, log.authority) < Authority.LOSS:
            self.postfix.take_epochs_loss(row, log)
        if drawing.complete and (self.has_loss or self.bar.nested) and not log.finished:
            log.finish(line)

    def _take_evaluation_bar(self, drawing: Drawing, row: Rows, log: Log) -> None:
        metrics = roles_of(row.template).metrics
        slot = metrics.get(EVAL_LOSS, metrics.get(LOSS))
        if slot is not None and self.evaluation_label in ("", drawing.label):
            self.evaluation_label = drawing.label
            log.hold_evaluation(row, slot, TEMPLATE)

    def confirm_by_dict(self, line: Line, log: Log, *, relaunched: bool) -> None:
        """The Trainer has printed a dict, so the bar that it was drawing is the training bar."""
        bar, side = self.bar, self.side
        if side and self.side_is_rival and self.side_is_last and (self.wiped or relaunched):
            self._adopt(side, line, log, Authority.FRAMEWORK, Unit.STEP)
        elif bar.authority and (self.wiped or bar.labelled or not bar.last.complete):
            bar.authority = Authority.FRAMEWORK
            log.claims_lead(BAR, bar.authority)

    def confirm_by_epoch(self, rows: Rows, at: Position, log: Log) -> int | None:
        """A loss with no step: an unlabelled bar counts epochs, or else one epoch's batches.

        Returns the planned epochs. A lone bar that was full before any loss may have counted them.
        """
        bar, last = self.bar, self.bar.last
        is_first_of_several = (at.epochs or 0) > 2 and at.epoch in (0, 1) and not bar.rounds
        if bar.authority is Authority.GUESS and last.count:
            # After a longer bar this one is an evaluation's, unless it moves with the epochs.
            counts_epochs = not last.complete and last.count <= (at.epoch or 0) + 1
            is_outdone = bar.longest_done > (last.total or last.count) and not counts_epochs
            if is_outdone or (last.complete and at.epoch is not None):
                # It was one epoch's, or it prepared the data: either way its end is not the run's.
                size = max(bar.longest_done, last.count)
                drawing = Drawing(Counts.UNLABELLED, size, size)
                self._adopt(drawing, rows.line(), log, Authority.BAR, Unit.BATCH)
            self.bar.authority, self.bar.may_repeat = Authority.BAR, True
        elif is_first_of_several and last.complete and log.leader == BAR and bar.unit is Unit.STEP:
            bar.unit, log.epochs = Unit.BATCH, at.epochs
            log.send(bar.progress(rows.line(), log))
        return at.epochs or (self.bar.last.total if bar.may_repeat and bar.moves == 1 else None)

    def _adopt(self, drawing: Drawing, line: Line, log: Log, claim: Authority, unit: Unit) -> None:
        self._replace(drawing, line, log, claim)
        self.bar.last, self.bar.moves, self.bar.unit, self.side_is_last = drawing, 1, unit, False
        if log.claims_lead(BAR, claim):
            log.send(self.bar.progress(line, log))
            log.move_to(self.bar.position(log))

    def shared_position(self, at: Position, log: Log) -> Position | None:
        """Where a line stands, if its counter is the one that the bar shows."""
        bar, counter = self.bar, at.counter or 0
        # A bar over the samples, drawn before the first epoch, may be as long as an epoch.
        is_earlier = not bar.shares_steps and bar.heading != log.epoch
        is_over = bar.last.complete and not bar.rounds
        is_beyond = is_over and (is_earlier or counter > bar.last.count + 1)
        if log.leader != BAR or bar.authority >= Authority.LOSS or is_beyond:
            return None
        is_near = abs(counter - bar.last.count) <= max(2, counter // 10)
        if not bar.shares_steps and not (is_near and counter and not self.side_is_last):
            return None
        bar.shares_steps, bar.authority = True, Authority.BAR
        log.claims_lead(BAR, bar.authority)
        return structs.replace(bar.position(log), counter=counter)

    def peek(self, row: Rows | None, log: Log) -> Progress | Activity | None:
        """What the newest drawing shows, with nothing changed. `row` has not ended yet."""
        bar, last = self.bar, self.bar.last
        if row is None or row.template.bar is None:
            held = structs.replace(bar.progress(NO_LINE, log), provisional=True)
            return None if log.held_bar is None and log.held_row is None else held
        drawing = self._drawing_in(row)
        claim = self._claim(drawing, log)
        if not (log.leader == BAR and claim and bar.is_continued_by(drawing, log)):
            shown = Activity(drawing.phase(log), provisional=True, line=row.line().evidence)
            return None if log.finished and not claim else shown
        is_behind = drawing.epoch != last.epoch or drawing.count < last.count
        if is_behind or bar.may_be_closing(drawing, log):
            return None
        seen = structs.replace(bar, last=drawing, authority=max(bar.authority, claim))
        return structs.replace(seen.progress(row.line(), log), provisional=True)
