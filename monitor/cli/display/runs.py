"""A table of runs, trouble first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.text import Text

from monitor.cli.display import words
from monitor.cli.display.alerts import SEVERITY_STYLES, is_nan_in_training
from monitor.cli.display.page import Column, Page, Part, styled
from monitor.cli.display.sparkline import Curve, sparkline
from monitor.model.doubt import DOUBTS

if TYPE_CHECKING:
    from monitor.store.runs.overview import RunBrief

CURVE_WIDTH = 12

# In order of urgency.
_STATE_STYLES = {
    "stalled": "bold red",
    "failed": "red",
    "running": "green",
    "starting": "cyan",
    "unfinished": "yellow",
    "cancelled": "dim",
    "finished": "blue",
}
_COLUMNS = (
    Column("ID", "right", spare=1),
    Column("RUN", shrinks_to=20),
    Column("HOST", spare=6, shrinks_to=12),
    Column("STATE"),
    Column("STEP", "right", spare=2),
    Column("DONE", "right", spare=7),
    Column("PACE", "right", spare=8),
    Column("ETA", "right", spare=4),
    Column("LOSS", "right", spare=3),
    Column("", spare=5),
    Column("MOVED", "right", spare=4),
    Column("ALERTS", shrinks_to=19),
)


@dataclass(frozen=True)
class Row:
    run: "RunBrief"
    loss: Curve | None = None
    moved: str = ""


def urgency(run: "RunBrief") -> tuple[bool, bool, int, int]:
    """Sorts the most urgent first, and then the newest."""
    critical = any(alert["severity"] == "critical" for alert in run["firing"])
    states = [*_STATE_STYLES, run["state"]]
    return not critical, not run["firing"], states.index(run["state"]), -run["id"]


def state_of(state: str) -> Text:
    return styled((state, _STATE_STYLES.get(state, "")))


def tally(states: Sequence[str]) -> str:
    """Such as `3 runs: 1 failed, 2 running`."""
    parts = ", ".join(f"{count:,} {state}" for state, count in Counter(states).items())
    return f"{words.counted(len(states), 'run')}: {parts}"


def add_runs(page: Page, rows: Sequence[Row]) -> None:
    many_hosts = len({row.run["host"] for row in rows}) > 1
    page.table(_COLUMNS, [_cells(row, many_hosts) for row in rows])


def _cells(row: Row, with_host: bool) -> list[Part]:
    run, curve = row.run, row.loss
    step, total, loss = run["step"], run["total_steps"], run["loss"]
    if loss == 0 and any(map(is_nan_in_training, run["firing"])):
        loss, curve = "nan", curve and curve.with_hidden_nan(since=0)
    return [
        (str(run["id"]), "dim"),
        (run["name"], "bold"),
        run["host"] if with_host else "",
        state_of(run["state"]),
        "" if step is None else f"{step:,}/{total:,}" if total else f"{step:,}",
        f"{min(100 * step // total, 100)}%" if step is not None and total else "",
        words.pace(run["seconds_per_step"]),
        words.duration(run["eta_seconds"]),
        (words.number(loss), "red" if isinstance(loss, str) else ""),
        sparkline(curve, curve.axis(CURVE_WIDTH), log=curve.spans_magnitudes()) if curve else "",
        row.moved,
        _alerts(run),
    ]


def _alerts(run: "RunBrief") -> Text:
    doubt = "no_steps" if run["step"] is None and run["loss"] is None else run.get("doubt")
    if doubt and not run["firing"]:
        return styled((DOUBTS[doubt], "yellow"))
    newest_first = run["firing"][::-1]
    worst_first = sorted(newest_first, key=lambda alert: alert["severity"] != "critical")
    return Text(", ").join(
        styled((f"{alert['kind']} (acked)", "dim"))
        if alert["acked"]
        else styled((alert["kind"], SEVERITY_STYLES.get(alert["severity"], "")))
        for alert in worst_first
    )
