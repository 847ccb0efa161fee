"""Tells from a run's metric names whether its loss is meant to fall."""

import re
from collections.abc import Sequence

from msgspec import Struct

from monitor.model.signals import Record, Signal

# DPO's `rewards/chosen` is left out on purpose: its loss is an ordinary one.
_MOVING_TARGET = re.compile(
    r"(?:^|[/_ .-])(?:reward|kl|advantages?|actor|critic|ppo|gan|disc|discriminator)(?:$|[/_ .-])"
    r"|policy_?loss|(?:^|/)(?:[dg]_?loss|(?:loss|err)_?[dg])(?:$|_)",
    re.IGNORECASE,
)
# Event files give each metric in a record of its own, so the names take a while to show.
_RECORDS_TO_NAME = 64


class Objective(Struct, omit_defaults=True):
    records: int = 0
    moving_target: bool = False
    """Reinforcement or adversarial training, whose loss may be zero, negative or rising."""

    def shows_at(self, signals: Sequence[Signal]) -> int | None:
        """The index of the signal that first shows a moving target, if one of these does."""
        for index, signal in enumerate(signals):
            if self.moving_target or self.records >= _RECORDS_TO_NAME:
                break
            if isinstance(signal, Record):
                self.records += 1
                if any(map(_MOVING_TARGET.search, signal.metrics)):
                    self.records = 0
                    return index
        return None
