"""Where a run's time went, and in what order."""

from collections.abc import Iterable

from msgspec import Struct, structs

PARTS = {
    "steps": "kept steps",
    "startup": "start-up",
    "evaluation": "evaluation",
    "saves": "saving",
    "stalls": "stalls",
    "lost": "spoiled or repeated steps",
    "waiting": "waiting between attempts",
}
"""Every second belongs to one of these. The values are their names for people."""


class Span(Struct, frozen=True, omit_defaults=True):
    """A stretch of a run's time, with its seconds by part. The parts are taken to mix evenly."""

    steps: float = 0.0
    startup: float = 0.0
    evaluation: float = 0.0
    saves: float = 0.0
    stalls: float = 0.0
    lost: float = 0.0
    waiting: float = 0.0
    gpu_seconds_lost: float = 0.0

    def __add__(self, other: "Span") -> "Span":
        return Span(*map(sum, zip(structs.astuple(self), structs.astuple(other), strict=True)))

    def __mul__(self, share: float) -> "Span":
        return Span(*(seconds * share for seconds in structs.astuple(self)))

    @property
    def seconds(self) -> float:
        return float(sum(structs.astuple(self)[: len(PARTS)]))

    @property
    def goodput(self) -> float | None:
        return round(self.steps / self.seconds, 4) if self.seconds else None

    def rounded(self) -> "Span":
        """Takes less room when it is saved."""
        return Span(**{name: round(x, 4) for name, x in structs.asdict(self).items() if x})

    def by_part(self) -> dict[str, float]:
        return {part: round(getattr(self, part), 3) for part in PARTS}


class Timeline(Struct, frozen=True, omit_defaults=True):
    spans: tuple[Span, ...] = ()
    """Oldest first, with no gaps."""
    until: float | None = None
    """When the last span ends, in Unix seconds."""
    gpus: int | None = None
    """The newest count that is known."""
    restarts: tuple[float, ...] = ()
    """When each attempt but the first began, in Unix seconds."""

    def total(self) -> Span:
        return added(self.spans)

    def last(self, seconds: float) -> Span:
        total = Span()
        for span in reversed(self.spans):
            if span.seconds >= seconds:
                return total + span * (seconds / span.seconds) if seconds > 0 else total
            total, seconds = total + span, seconds - span.seconds
        return total

    def stalled_until(self, now: float) -> "Timeline":
        """A hung job writes nothing, so its stall has grown since the run was last saved."""
        seconds = now - (self.until or now)
        if seconds <= 0 or not self.spans:
            return self
        stall = Span(stalls=seconds, gpu_seconds_lost=seconds * (self.gpus or 0))
        return structs.replace(self, spans=(*self.spans, stall), until=now)

    def gpu_hours_lost(self, span: Span) -> float | None:
        return round(span.gpu_seconds_lost / 3600, 3) if self.gpus and self.spans else None


def added(spans: Iterable[Span]) -> Span:
    return Span(*map(sum, zip(*map(structs.astuple, spans), strict=True)))
