"""What a look at a checkpoint's structure can show."""

from enum import IntEnum

from msgspec import Struct


class Shape(IntEnum):
    """From best to worst. Whether trouble means `writing` or `corrupt` is a matter of time."""

    COMPLETE = 0
    UNSURE = 1
    """Nothing is wrong, but nothing says that the save is over."""
    STRIPPED = 2
    """The save was finished, but the weights are not here."""
    LACKING = 3
    """A file or a marker is missing."""
    CUT = 4
    """A file is there but not all of it."""


class Verdict(Struct, frozen=True):
    shape: Shape
    problem: str | None = None


COMPLETE = Verdict(Shape.COMPLETE)
UNSURE = Verdict(Shape.UNSURE)


def lacking(name: str) -> Verdict:
    return Verdict(Shape.LACKING, f"{name} is missing")


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.shape, default=COMPLETE)
