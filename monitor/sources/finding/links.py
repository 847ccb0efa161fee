"""See to it that a file is offered once, however many symbolic links lead to it."""

import os

from monitor.model.paths import lineage
from monitor.sources.finding.targets import Scope, Targets


class Links:
    """The way without links wins, if it is watched; otherwise the first way that we met."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._ways: dict[str, str] = {}

    def claim(self, path: str, real: str) -> None:
        if self._way_to(real) is None:
            self._ways[real] = path

    def other_way(self, path: str, real: str, scope: Scope | None) -> str | None:
        """Another watched path to the same thing. `scope` is what a folder is wanted for."""
        claimed = (way + real[len(up) :] for up in lineage(real) if (way := self._way_to(up)))
        for way in (real, next(claimed, path)):
            if way != path and self._serves(way, scope):
                return way
        return None

    def _serves(self, way: str, scope: Scope | None) -> bool:
        if scope is not None:
            return self._targets.scope(way).includes(scope)
        folder, name = os.path.split(way)
        return self._targets.scope(folder).wants(name)

    def _way_to(self, real: str) -> str | None:
        way = self._ways.get(real)
        if way is not None and os.path.realpath(way) != real:
            self._ways.pop(real, None)
            return None
        return way
