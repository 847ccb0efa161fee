"""How long a run usually goes between signs of progress, and how long it has been known to."""

from msgspec import Struct

_KNOWN_AFTER_GAPS = 3
_SMOOTHING = 0.05
# One pause says little of the usual gap, so it counts as no more than this many.
_CLIP = 3
_FORGET_SECONDS = 86_400


class Rhythm(Struct, omit_defaults=True):
    gaps: int = 0
    usual: float = 0.0
    longest: float = 0.0
    """The longest routine pause, beyond the usual gap."""
    since_pause: float = 0.0
    """Seconds since one anything like as long."""

    @property
    def known(self) -> bool:
        return self.gaps >= _KNOWN_AFTER_GAPS

    def learn(self, seconds: float) -> None:
        self.gaps += 1
        excess = seconds - self.usual
        if self.gaps <= _KNOWN_AFTER_GAPS:
            self.usual += excess / self.gaps
            return
        # Bars count whole seconds, so the usual gap may well be under one.
        self.usual += min(excess, _CLIP * self.usual + 1) * _SMOOTHING
        self.since_pause += seconds
        if self.since_pause > _FORGET_SECONDS:
            self.longest = 0.0
        if 2 * excess > self.longest:
            self.longest, self.since_pause = max(self.longest, excess), 0.0
