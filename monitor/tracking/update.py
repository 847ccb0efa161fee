"""What tracking returns: rows for the store, signals for the detectors, and corrections."""

from collections.abc import Callable

from msgspec import Struct

from monitor.model.run import Checkpoint
from monitor.model.signals import Record, Rows, Signal
from monitor.model.stored import RunEvent


class Correction(Struct):
    """An edit of the stored records. One that it leaves with no metric is deleted."""

    edit: Callable[[Record], Record]
    source_id: int | None = None
    """The only file that it concerns, if there is just one."""


class Update(Struct):
    signals: list[Signal] = []
    rows: list[Rows] = []
    events: list[RunEvent] = []
    checkpoints: dict[str, Checkpoint] = {}
    resumed_from: dict[int, int] = {}
    """By attempt, the step that it went on from. Its `restart` event was written too early."""
    corrections: list[Correction] = []
    """These are applied after `rows` are stored."""
    recount: set[int] = set()
    """Attempts whose Trainer dicts need their steps worked out again."""
    replay: bool = False
    """The past has changed, so the detectors must go over the stored records again."""
    stepped: bool = False
    """Training went further, or a new attempt began."""
    moved: bool = False
    """Something else showed life, such as an evaluation bar."""
