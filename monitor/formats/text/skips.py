"""Tells a skipped step from its copies: most scalers print it on every rank."""

from msgspec import Struct

_SAME_MOMENT_SECONDS = 5
_SKIPS_KEPT = 24


class _Skip(Struct, array_like=True):
    scale: float | None
    moves: int
    at: float | None
    single: bool


class SkipFilter(Struct, omit_defaults=True):
    recent: list[_Skip] = []
    copies: int = 1
    """How often the last fall of the scale was printed."""
    unchanged: int = 0
    seen: bool = False

    def is_new(
        self, before: float | None, after: float | None, at: float | None, moves: int, single: bool
    ) -> bool:
        """`moves` counts the log's steps and readings; a `single` wording is printed only once."""
        self.seen = True
        if before == after:
            # The scale cannot tell these apart, so count them off in sets.
            self.unchanged += 1
            return single or (self.unchanged - 1) % self.copies == 0
        for skip in self.recent:
            # A scale recurs only after a window of clean steps.
            near = at is None or skip.at is None or abs(at - skip.at) <= _SAME_MOMENT_SECONDS
            if skip.scale == after and moves - skip.moves < 2 and near:
                second_handler = at is not None and at == skip.at and moves == skip.moves
                if single and skip.single and not second_handler:
                    continue
                self.copies += not single and skip is self.recent[-1]
                return False
        fresh = [skip for skip in self.recent[-_SKIPS_KEPT:] if moves - skip.moves < 2]
        self.recent = [*fresh, _Skip(after, moves, at, single)]
        self.copies, self.unchanged = 1, 0
        return True
