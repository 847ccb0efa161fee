"""Counts each skipped step once, however many ranks and wordings tell of it."""

from msgspec import Struct

from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.text.declarations import Declaration
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log, Position
from monitor.formats.text.roles import SKIPS, Roles
from monitor.formats.text.rows import Rows
from monitor.formats.text.slots import Role
from monitor.model.events import Batch, Overflow, Unit
from monitor.model.values import LOSS_SCALE

_SAME_MOMENT_SECONDS = 5
_SKIPS_KEPT = 24

Groups = dict[str, str | None]


class _Skip(Struct, array_like=True):
    scale: float | None
    moves: int
    at: float | None
    once: bool


class Overflows(Struct, omit_defaults=True):
    recent: list[_Skip] = []
    copies: int = 1
    """How often the last fall of the scale was printed."""
    unchanged: int = 0
    seen: bool = False
    visible: bool = False
    """The log has lines of the level at which overflows are printed."""
    rank: int | None = None
    announced: bool = False
    """A wording that names the skip has been seen, so DeepSpeed's others only repeat it."""
    overflowed_at: int | None = None
    kept_at: int | None = None
    """The last iteration that overflowed, and the last one counted that kept the scale."""
    scale: float | None = None
    skips_so_far: int | None = None
    launches: int = 0

    def read(self, declared: Declaration, groups: Groups, line: Line, log: Log) -> None:
        if self.launches != log.launches:
            self.launches, self.recent, self.rank = log.launches, [], None
        before, after = parse_number(groups.get("before")), parse_number(groups.get("after"))
        if declared.means == "overflow":
            self._read_skip(declared, groups, line, log)
        elif declared.means == "overflowed":
            self.overflowed_at = parse_count(groups["step"])
        elif declared.means == "scale kept":
            # The unfused optimizer may give no other word of a skip, and gives it on every rank.
            if not self.announced and self.overflowed_at != self.kept_at:
                self.kept_at = self.overflowed_at
                self.report(line, log, after, after, once=True)
        elif before is not None and after is not None and after > before:
            if after != self.scale:
                batch = Batch(metrics={LOSS_SCALE: [after]}, lines=[line.evidence], leads=False)
                batch.times = None if line.at is None else [line.at]
                log.send_rows(batch)
            self.scale = after
        else:
            self.scale = after
            if not self.announced and before != after:
                self.report(line, log, before, after)

    def _read_skip(self, declared: Declaration, groups: Groups, line: Line, log: Log) -> None:
        before, after = parse_number(groups.get("before")), parse_number(groups.get("after"))
        rank = parse_count(groups.get("rank"))
        is_from_one_rank = rank is not None or "[Rank 0]" in line.text
        once = is_from_one_rank or ("once" in declared.flags and "fairseq" in log.formats)
        if "before" in groups:
            kept_the_scale = self.kept_at is not None and self.kept_at == self.overflowed_at
            is_counted = kept_the_scale and not self.announced
            self.announced, self.rank = True, rank if self.rank is None else self.rank
            if is_counted or rank not in (None, self.rank):
                return
        elif (power := parse_number(groups.get("power"))) is not None:
            after = 2.0 ** min(power, 1000)
        if groups.get("kept"):
            after = before
        elif line.unended and before is not None and after not in (before, before / 2, before // 2):
            after = None
        elif "before" not in groups and after is not None and not once:
            before = 2 * after
        self.report(line, log, before, after, once=once)

    def report(
        self, line: Line, log: Log, before: float | None, after: float | None, *, once: bool = False
    ) -> None:
        """`once` says that only one rank prints this wording."""
        self.seen = True
        if before == after:
            # The scale cannot tell these apart, so they are counted off in sets.
            self.unchanged += 1
            is_new = once or (self.unchanged - 1) % self.copies == 0
        else:
            is_new = self._is_new(_Skip(after, log.moves, line.at, once))
        if is_new:
            # It has to read the same as when it was taken before its `.0` had been written.
            log.send(Overflow(before, after, at=line.at, line=line.evidence.removesuffix(".0")))

    def _is_new(self, new: _Skip) -> bool:
        """A scale recurs only after a window of clean steps."""
        fresh = [skip for skip in self.recent[-_SKIPS_KEPT:] if new.moves - skip.moves < 2]
        for skip in fresh:
            apart = 0 if new.at is None or skip.at is None else abs(new.at - skip.at)
            if skip.scale == new.scale and apart <= _SAME_MOMENT_SECONDS:
                second_handler = new.at is not None and new == skip
                if new.once and skip.once and not second_handler:
                    continue
                self.copies += not new.once and skip is self.recent[-1]
                return False
        self.recent, self.copies, self.unchanged = [*fresh, new], 1, 0
        return True

    def count_skips(
        self, row: Rows, roles: Roles, at: Position, before: Position, log: Log
    ) -> None:
        """Megatron's and DeepSpeed's counts of skipped steps serve where no line tells of each."""
        step, skips, scale = at.counter or 0, 0, None
        if (slot := row.template.by_role.get(Role.SKIPS_SO_FAR)) is not None:
            known, self.visible = self.skips_so_far, True
            self.skips_so_far = row.count(slot) if step else None
            if known is not None and self.skips_so_far and "Megatron" not in log.formats:
                skips = self.skips_so_far - known
        elif SKIPS in roles.metrics and step == log.at.counter != before.counter:
            skips = row.count(roles.metrics[SKIPS]) or 0
            scale = row.number(roles.metrics[LOSS_SCALE]) if LOSS_SCALE in roles.metrics else None
        if 0 < skips <= step and not self.seen:
            known_step = step if slot is None and at.unit is Unit.STEP else None
            log.send(Overflow(None, scale, known_step, skips), row.line())
