"""Tells from a run's metric names whether its loss is meant to fall."""

from collections.abc import Iterable

from msgspec import Struct

from monitor.detectors.columns import Named

# DPO's `rewards/chosen` is left out on purpose, since its loss is an ordinary one. So is `g_loss`,
# since many losses begin with a g: it takes a discriminator to make training adversarial.
_MOVING_TARGET = Named(
    r"(?:^|[/_ .-])(?:reward|kl|advantages?|actor|critic|ppo|gan|disc|discriminator)(?:$|[/_ .-])"
    r"|policy_?loss|loss[/_]policy|(?:^|[/_])d[_ ]?(?:real|fake)|^d(?:_[a-z]$|\(x\)|$)"
    r"|(?:^|/)(?:(?:d|dis|adv)[_ ]?loss|(?:loss|err)[/_ ]?(?:[dg]|dis|adv))(?:$|_)"
)
# Event files give each metric in a record of its own, so the names take a while to show.
_RECORDS_TO_NAME = 64


class Objective(Struct, omit_defaults=True):
    records: int = 0
    moving_target: bool = False
    """Reinforcement or adversarial training, whose loss may be zero, negative or rising."""

    def see(self, names: Iterable[str], records: int) -> None:
        if not self.moving_target and self.records < _RECORDS_TO_NAME:
            self.moving_target = bool(_MOVING_TARGET.among(*names))
            self.records = min(self.records + records, _RECORDS_TO_NAME)
