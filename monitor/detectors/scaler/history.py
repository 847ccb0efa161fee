"""The recent moves of a loss scale, in halvings, and whether its start-up search is over."""

from math import log2

from msgspec import Struct, structs
from pydantic import Field

from monitor.detectors.base import Switch
from monitor.model.config import RunConfig

_CHANGES = 12
# No start-up search lasts longer than this many quiet spells.
_MAX_SEARCH_SPELLS = 5
_REST_SHARE = 0.25
_QUIET_SECONDS = 3600
# No scaler doubles this soon after a fall, so a higher value then is another scaler's.
_MIN_GROWTH_STEPS = 10
# A scaler that never reaches 2**10 (fairseq's) is at home near 1, and its floor is far lower.
_LOW_START = 10
_LOW_FLOOR = -10


class ScaleSettings(Switch):
    slide_halvings: int = Field(
        default=5, ge=1, description="Halvings below its recent peak in a slide."
    )
    slide_below: float = Field(
        default=512, gt=0, description="A slide must end at or under this scale."
    )
    burst_halvings: int = Field(default=4, ge=1, description="Halvings in a burst, at any scale.")
    burst_steps: int = Field(
        default=30, ge=1, description="The steps that a burst must lie within."
    )
    startup_steps: int = Field(
        default=200, ge=1, description="Steps with no fall that end the start-up search."
    )
    skipped_steps: int = Field(
        default=40, ge=2, description="Steps skipped on end, told or silent, that make a collapse."
    )


def halvings(scale: float) -> float:
    """The scale's log2, rounded to hide the print's own rounding; 0 is printed for below 1."""
    return round(log2(scale), 2) if scale else -1.0


class Change(Struct, array_like=True):
    before: float
    after: float
    """Both scales are given as their log2."""
    earliest: int | None
    latest: int | None
    """It happened between these two steps."""
    step: int | None
    at: float | None


class ScaleHistory(Struct, omit_defaults=True):
    level: float | None = None
    highest: float = 0.0
    changes: list[Change] = []
    searching: bool = True
    has_rested: bool = False
    """The search once paused for so long that a burst after it is no part of it."""
    first_step: int | None = None
    last_fall: Change | None = None
    """Until the scale has fallen, this is the first sight of it."""
    onset: Change | None = None
    """The fall that began the current run of quick falls."""

    def move(self, change: Change, settings: ScaleSettings) -> None:
        if self.level is None or self.last_fall is None:
            self.level = self.highest = change.before
            self.first_step, self.last_fall = change.step, change
        quiet = _steps_between(self.last_fall.step, change.step)
        if change.after > change.before and quiet is not None and quiet < _MIN_GROWTH_STEPS:
            self.changes, self.level = [], change.after
            return
        if self.searching and self._search_has_ended(change, self.last_fall, settings):
            self.searching, self.changes = False, []
        elif self.searching and not self.has_rested:
            rest = _steps_between(self.last_fall.step, change.earliest) or 0
            if rest >= _REST_SHARE * settings.startup_steps:
                self.has_rested, self.changes = True, []
        if change.after < change.before:
            if self.onset is None or (quiet or 0) > settings.burst_steps:
                self.onset = change
            self.last_fall = change
        if change.after != change.before:
            self.changes = [*self.changes, change][-_CHANGES:]
        self.level, self.highest = change.after, max(self.highest, change.after)

    def date(self, step: int) -> None:
        """The first step is known, so what came with no step lay before it."""
        if self.last_fall and self.last_fall.step is None:
            self.last_fall = structs.replace(self.last_fall, step=step)
            self.first_step = 0

    def _search_has_ended(self, change: Change, last: Change, settings: ScaleSettings) -> bool:
        if change.after > change.before:
            return True
        quiet = _steps_between(last.step, change.earliest)
        if quiet is None:
            return (
                change.at is not None
                and last.at is not None
                and change.at - last.at >= _QUIET_SECONDS
            )
        age = _steps_between(self.first_step, change.earliest) or 0
        return quiet >= settings.startup_steps or age >= _MAX_SEARCH_SPELLS * settings.startup_steps

    def floor(self, config: RunConfig) -> float:
        if config.min_loss_scale and config.min_loss_scale > 0:
            return halvings(config.min_loss_scale)
        return 0 if self.highest >= _LOW_START else _LOW_FLOOR

    def slide(self, settings: ScaleSettings) -> Change | None:
        """The fall from the recent peak, if the scale is now far below it, and low."""
        peak = max(reversed(self.changes), key=lambda change: change.before)
        level = self.changes[-1].after
        far = peak.before - level >= settings.slide_halvings
        return peak if far and 2**level <= settings.slide_below else None

    def burst(self, settings: ScaleSettings) -> Change | None:
        """The first of several falls that are known to lie close together."""
        last = self.changes[-1]
        for index, change in enumerate(self.changes):
            span = _steps_between(change.earliest, last.latest)
            far = change.before - last.after >= settings.burst_halvings
            quick = span is not None and span <= settings.burst_steps
            if far and quick and change.after < change.before:
                return self._past_routine_fall(self.changes[index:], span or 0)
        return None

    def _past_routine_fall(self, burst: list[Change], span: int) -> Change:
        """One halving and then a long quiet was the saw-tooth, not the start of the burst."""
        first, *falls = (change for change in burst if change.after < change.before)
        if not falls or first.before - first.after > 1:
            return first
        quiet = _steps_between(first.latest, falls[0].earliest) or 0
        return falls[0] if 3 * quiet > span else first


def _steps_between(first: int | None, last: int | None) -> int | None:
    return None if first is None or last is None else last - first
