"""What a line of named numbers states, once its steps are told apart from its metrics."""

from enum import IntEnum

from msgspec import Struct

from monitor.formats.names import common_name, is_evaluation, with_common_names
from monitor.model.values import EPOCH, LEARNING_RATE


def as_evaluation(values: dict[str, float]) -> dict[str, float]:
    """Names the values of a line that is about evaluation as a whole."""
    return with_common_names(marked_as_evaluation(values))


def marked_as_evaluation(values: dict[str, float]) -> dict[str, float]:
    return {
        key if is_evaluation(key) or _is_training(key) else f"eval_{key}": value
        for key, value in values.items()
    }


def _is_training(key: str) -> bool:
    return "train" in key.lower() or common_name(key) in (EPOCH, LEARNING_RATE)


class Unit(IntEnum):
    """What a counter's name says that it counts."""

    BATCH = 0
    STEP = 1
    """Across epochs, until it is seen to start again."""
    GLOBAL_STEP = 2


class Statement(Struct, omit_defaults=True):
    metrics: dict[str, float]
    index: int | None = None
    size: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    unit: Unit = Unit.STEP
    step_seconds: float | None = None
    elapsed: float | None = None
    counter: str = ""
    """The word for `index`."""
    in_thousands: bool = False
    """`index` was rounded, as in `step:12K`."""
    averaged: bool = False
    """Its loss is called a mean."""
