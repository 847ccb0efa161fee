"""Figures, their targets, and the table that shows them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil


@dataclass(frozen=True)
class Row:
    measure: str
    measured: float
    unit: str
    must: float
    aim: float | None = None
    more_is_better: bool = False
    detail: str = ""

    def reaches(self, target: float) -> bool:
        return self.measured >= target if self.more_is_better else self.measured <= target

    def verdict(self) -> str:
        if not self.reaches(self.must):
            return "MISSED"
        if self.aim is None:
            return "met"
        return "aim met" if self.reaches(self.aim) else "met, aim missed"

    def cells(self) -> list[str]:
        must, aim, measured = map(self._spell, (self.must, self.aim, self.measured))
        return [self.measure, must, aim, measured, self.verdict(), self.detail]

    def _spell(self, figure: float | None) -> str:
        if figure is None:
            return ""
        return f"{figure:,.0f}{self.unit}" if figure >= 100 else f"{figure:.3g}{self.unit}"


def percentile(samples: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a sample that was taken."""
    return sorted(samples)[ceil(share * len(samples)) - 1]


def latency_row(measure: str, seconds: Sequence[float], must_ms: float, aim_ms: float) -> Row:
    median, late, worst = (1000 * percentile(seconds, share) for share in (0.5, 0.95, 1))
    detail = f"median {median:.1f}, worst {worst:.0f}, of {len(seconds):,}"
    return Row(f"{measure}, 95th percentile", late, " ms", must_ms, aim_ms, detail=detail)


def report(rows: Sequence[Row]) -> int:
    """Prints them as Markdown, and returns the exit code."""
    header = ["measure", "must reach", "aim", "measured", "verdict", "detail"]
    for cells in (header, ["---"] * len(header), *(row.cells() for row in rows)):
        print(f"| {' | '.join(cells)} |")
    return 0 if all(row.reaches(row.must) for row in rows) else 1
