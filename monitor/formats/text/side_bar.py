"""A bar that is not the training bar. It shows life, and may belong to a new launch."""

from msgspec import Struct

from monitor.formats.text.bar import Bar, Role
from monitor.model.events import Phase

_LABEL_CHARS = 16


class SideBar(Struct):
    label: str
    total: int | None
    count: int
    elapsed: float | None
    rival: bool
    """It may yet prove to be the training bar."""

    @classmethod
    def of(cls, bar: Bar, *, rival: bool) -> "SideBar":
        label = bar.label.rstrip("0123456789 ")[:_LABEL_CHARS]
        return cls(label, bar.total, bar.count, bar.elapsed, rival and not bar.nested)

    def redraws(self, earlier: "SideBar") -> bool:
        """Each rank may draw its own, a little behind the others."""
        alike = (self.label, self.total) == (earlier.label, earlier.total)
        return alike and self.count >= earlier.count / 2


def phase_of(bar: Bar, *, training_began: bool) -> Phase:
    if bar.role is Role.SAVING:
        return Phase.SAVING
    unnamed = bar.role in (Role.UNLABELLED, Role.TRAINING, Role.OTHER)
    evaluates = bar.role is Role.EVALUATING or (unnamed and training_began)
    return Phase.EVALUATING if evaluates else Phase.PREPARING
