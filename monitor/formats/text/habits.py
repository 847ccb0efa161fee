"""What a hand-written loop has shown of how it names things, which settles its later lines."""

import math
import re

from msgspec import Struct

from monitor.formats.names import common_name, common_names, is_test, loss_kind
from monitor.formats.text.statement import Statement
from monitor.model.values import EVAL_LOSS, LOSS, LOSS_SCALE

_MEAN = re.compile(r"(?i)avg|average|mean")
_LEAST_FIRST_SCALE = 256
_MOST_RANKS = 16


class Habits(Struct, omit_defaults=True):
    plain_loss: bool = False
    """Some line has had a loss by that very name, so a lone part of it is no stand-in."""
    stand_in: tuple[str, int | None, int | None] | None = None
    """The part that was last taken for the loss, with its epoch and step."""
    validates: bool = False
    has_scale: bool = False
    number: int = -1
    """The bare number that opened the last line with a loss."""
    numbers_ranks: bool = False

    def rename(self, said: Statement, epoch: int | None) -> bool:
        """Gives the metrics their common names. True if there is a loss by that very name."""
        values = said.metrics
        if "scale" in values or "Scale" in values:
            values = {self._scale_name(key, value): value for key, value in values.items()}
        names = dict(zip(common_names(tuple(values)), values, strict=True))
        plain = LOSS in names and common_name(names[LOSS]) == LOSS
        if LOSS in names and not plain and not self._stands_in(names[LOSS], epoch, said.index):
            names = {name: key for name, key in names.items() if loss_kind(key) != LOSS}
        if EVAL_LOSS in names:
            if not is_test(names[EVAL_LOSS]):
                self.validates = True
            elif self.validates:
                del names[EVAL_LOSS]
        said.averaged = plain and _MEAN.search(names[LOSS]) is not None
        said.metrics = {name: values[key] for name, key in names.items()}
        return plain

    def is_step(self, number: int) -> bool:
        """A rank's number looks the same, but comes again."""
        if number == self.number or number < self.number < _MOST_RANKS:
            self.numbers_ranks = True
        self.number = number
        return not self.numbers_ranks

    def _stands_in(self, key: str, epoch: int | None, index: int | None) -> bool:
        """Of parts that have a line each, the first is the loss."""
        earlier = self.stand_in
        if self.plain_loss or (earlier and earlier[0] != key and earlier[1:] == (epoch, index)):
            return False
        if epoch is not None or index is not None:
            self.stand_in = (key, epoch, index)
        return True

    def _scale_name(self, key: str, value: float) -> str:
        """A plain `scale` is a loss scale if it begins as one does."""
        if key.lower() != "scale":
            return key
        is_power_of_two = math.frexp(value)[0] == 0.5
        self.has_scale = self.has_scale or (is_power_of_two and value >= _LEAST_FIRST_SCALE)
        return LOSS_SCALE if self.has_scale else key
