"""A run's metrics as sparklines over one axis of steps, with its alerts marked below."""

import math

from rich.text import Text
from sqlalchemy import Connection

from monitor.cli.display import words
from monitor.cli.display.alerts import is_nan_in_training, style_of
from monitor.cli.display.page import Page, styled
from monitor.cli.display.sparkline import NOT_FINITE, Axis, Curve, sparkline
from monitor.model.values import EPOCH, EVAL_LOSS, GRAD_NORM, LEARNING_RATE, LOSS, LOSS_SCALE
from monitor.model.views import RunView
from monitor.store.series.curves import SECONDS_PER_STEP, series

_TITLES = {
    LOSS: "loss",
    EVAL_LOSS: "eval loss",
    GRAD_NORM: "grad norm",
    LEARNING_RATE: "learning rate",
    LOSS_SCALE: "loss scale",
    SECONDS_PER_STEP: "s per step",
}
_STAND_INS = 3
"""So many of its own metrics are drawn for a run that logs no loss."""
_POINTS = 1000
_TITLE_WIDTH = 13
_LEAST_WIDTH, _MOST_WIDTH = 8, 56


def load_curve(connection: Connection, run: RunView, name: str, points: int) -> Curve | None:
    found = series(connection, run["id"], name, max_points=points)
    if found is None or not found["values"]:
        return None
    curve = Curve.of(found["steps"], found["values"])
    nan_steps = [alert["step"] or 0 for alert in run["alerts"] if is_nan_in_training(alert)]
    return curve.with_hidden_nan(min(nan_steps)) if name == LOSS and nan_steps else curve


def add_curves(page: Page, run: RunView, connection: Connection) -> None:
    others = [name for name in run["metrics"] if name not in (*_TITLES, EPOCH)]
    names = [*([] if LOSS in run["metrics"] else others[:_STAND_INS]), *_TITLES]
    loaded = {name: load_curve(connection, run, name, _POINTS) for name in names}
    curves = {name: curve for name, curve in loaded.items() if curve}
    if not curves:
        return
    legends = {name: _legend(name, curve) for name, curve in curves.items()}
    room = page.width - _TITLE_WIDTH - 6
    beside = room - max(legend.cell_len for legend in legends.values())
    width = min(beside if beside >= _LEAST_WIDTH else max(room, _LEAST_WIDTH), _MOST_WIDTH)
    steps = [step for curve in curves.values() if curve.has_steps for step in curve.positions]
    shared = Axis(min(steps), max(*steps, run["step"] or 0), width) if steps else None

    page.gap()
    for name, curve in curves.items():
        axis = shared if shared and curve.has_steps else curve.axis(width)
        pick = min if name == LOSS_SCALE else max
        log = _is_log(name, curve)
        # A steady pace would look wild if its jitter filled the height.
        from_zero = name == SECONDS_PER_STEP and not log
        line = sparkline(curve, axis, log=log, from_zero=from_zero, pick=pick)
        title = styled(_TITLES.get(name, name))
        title.truncate(_TITLE_WIDTH, overflow="ellipsis", pad=True)
        page.say(line, "  ", legends[name], lead=styled("  ", title, "  "))
    margin = " " * (_TITLE_WIDTH + 4)
    if shared:
        if marks := _alert_marks(run, shared):
            page.say(marks, lead=("  alerts".ljust(len(margin)), "dim"))
        first, last = f"{shared.first:,}", f"{shared.last:,}"
        ends = f"{first} {last:>{max(width - len(first) - 1, 0)}}"
        page.say((ends, "dim"), lead=("  step".ljust(len(margin)), "dim"))
    if not all(math.isfinite(value) for curve in curves.values() for value in curve.values):
        page.say((NOT_FINITE, "red"), (" is NaN or infinite", "dim"), lead=margin)


def _is_log(name: str, curve: Curve) -> bool:
    return name == LOSS_SCALE or (name != LEARNING_RATE and curve.spans_magnitudes())


def _legend(name: str, curve: Curve) -> Text:
    first, last = curve.values[0], curve.values[-1]
    remarks = [
        "log" if _is_log(name, curve) else "",
        "" if curve.has_steps else "no steps",
    ]
    remark = ", ".join(filter(None, remarks))
    return styled(
        f"{words.number(first)} → " if len(curve.values) > 1 else "",
        (words.number(last), "" if math.isfinite(last) else "red"),
        (f" ({remark})" if remark else "", "dim"),
    )


def _alert_marks(run: RunView, axis: Axis) -> Text | None:
    """Each alert's number in the report, under the step where it began."""
    marks: dict[int, tuple[str, str]] = {}
    for number, alert in enumerate(run["alerts"], 1):
        if alert["step"] is not None:
            column = axis.column(alert["step"])
            alone = column not in marks and number < 10
            marks[column] = (str(number) if alone else "+", style_of(alert))
    return styled(*(marks.get(column, " ") for column in range(axis.width))) if marks else None
