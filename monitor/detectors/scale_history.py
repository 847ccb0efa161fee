"""The recent moves of a loss scale, in halvings, and whether its start-up search is over."""

from msgspec import Struct

from monitor.detectors.tuning import LossScaleTuning

_CHANGES = 12
# No start-up search lasts longer than this many quiet spells.
_MAX_SEARCH_SPELLS = 5
_QUIET_SECONDS = 3600
# No scaler doubles this soon after a fall, so a higher value then is another scaler's.
_MIN_GROWTH_STEPS = 10


class Change(Struct, array_like=True):
    before: float
    after: float
    """Both in log2."""
    earliest: int | None
    latest: int | None
    """The steps between which it happened."""
    step: int | None
    at: float | None


class ScaleHistory(Struct, omit_defaults=True):
    level: float | None = None
    highest: float = 0.0
    changes: list[Change] = []
    searching: bool = True
    first_step: int | None = None
    last_fall: Change | None = None
    """Or the first sight of the scale, until it falls."""
    onset: Change | None = None
    """The fall that began the current run of quick falls."""

    def move(self, change: Change, tuning: LossScaleTuning) -> None:
        if self.level is None or self.last_fall is None:
            self.level = self.highest = change.before
            self.first_step, self.last_fall = change.step, change
        quiet = _steps_between(self.last_fall.step, change.step)
        if change.after > change.before and quiet is not None and quiet < _MIN_GROWTH_STEPS:
            self.changes, self.level = [], change.after
            return
        if self.searching and self._search_has_ended(change, self.last_fall, tuning):
            self.searching, self.changes = False, []
        if change.after < change.before:
            if self.onset is None or (quiet or 0) > tuning.burst_steps:
                self.onset = change
            self.last_fall = change
        if change.after != change.before:
            self.changes = [*self.changes, change][-_CHANGES:]
        self.level, self.highest = change.after, max(self.highest, change.after)

    def _search_has_ended(self, change: Change, last: Change, tuning: LossScaleTuning) -> bool:
        quiet = _steps_between(last.step, change.earliest)
        if quiet is None:
            if change.at is None or last.at is None:
                return change.after > change.before
            return change.at - last.at >= _QUIET_SECONDS
        age = _steps_between(self.first_step, change.earliest) or 0
        return (
            change.after > change.before
            or quiet >= tuning.startup_steps
            or age >= _MAX_SEARCH_SPELLS * tuning.startup_steps
        )

    def slide(self, tuning: LossScaleTuning) -> Change | None:
        """The fall from the recent peak, if the scale is now far below it, and low."""
        peak = max(reversed(self.changes), key=lambda change: change.before)
        level = self.changes[-1].after
        far = peak.before - level >= tuning.slide_halvings
        return peak if far and 2**level <= tuning.slide_below else None

    def burst(self, tuning: LossScaleTuning) -> Change | None:
        """The first of several falls that are known to lie close together."""
        last = self.changes[-1]
        for change in self.changes:
            span = _steps_between(change.earliest, last.latest)
            far = change.before - last.after >= tuning.burst_halvings
            quick = span is not None and span <= tuning.burst_steps
            if far and quick and change.after < change.before:
                return change
        return None


def _steps_between(first: int | None, last: int | None) -> int | None:
    return None if first is None or last is None else last - first
