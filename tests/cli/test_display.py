import math

import pytest
from rich.console import Console

from monitor.cli.display import words
from monitor.cli.display.page import Column, Page
from monitor.cli.display.sparkline import Axis, Curve, sparkline


def drawn(values, width, **options):
    curve = Curve.of(range(len(values)), values)
    return sparkline(curve, curve.axis(width), **{"log": False} | options).plain


def test_a_spike_and_a_nan_show_among_many_values():
    values = [1.0] * 1001
    values[250], values[750] = 9.0, "nan"
    assert drawn(values, 5) == "▁▇▁!▁"


def test_a_value_holds_until_the_next_and_nothing_is_drawn_outside_the_curve():
    curve = Curve.of([20, 60], [2.0, 1.0])
    assert sparkline(curve, Axis(0, 80, 9), log=False).plain == "  ▇▇▇▇▁  "


def test_halvings_are_even_steps_on_a_log_scale():
    assert drawn([64, 32, 16, 8, 4, 2, 1], 7, log=True) == "▇▆▅▄▃▂▁"


def test_a_steady_pace_looks_steady():
    assert drawn([1.0, 1.02, 0.99, 1.01], 4, from_zero=True) == "▃▃▃▃"


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [[0], [0, 0], [1.7e308, -1.7e308], [5e-324, 0], [-math.inf]])
def test_any_values_can_be_drawn(values, log):
    assert len(drawn(values, 6, log=log)) == 6


def table(width):
    page = Page(Console(width=width))
    columns = [Column("RUN", shrinks_to=6), Column("PACE", spare=1), Column("ETA"), Column("STATE")]
    page.table(columns, [["llama-sft-7b", "20 steps/s", "", "failed"]])
    return page.lines[1].plain


def test_a_narrowing_table_cuts_names_and_then_drops_spare_columns():
    assert table(40) == "llama-sft-7b  20 steps/s  failed"
    assert table(28) == "llama-s…  20 steps/s  failed"
    assert table(20) == "llama-sft-7b  failed"
    assert len(table(9)) == 9


def test_a_path_is_never_broken():
    page = Page(Console(width=20))
    page.say("Resume from /a/very/long/path/checkpoint-500 now", lead="  ")
    lines = [line.plain for line in page.lines]
    assert lines == ["  Resume from", "  /a/very/long/path/checkpoint-500", "  now"]


@pytest.mark.parametrize(
    ("seconds", "text"), [(45, "45 s"), (7200, "2 h"), (7800, "2 h 10 min"), (270000, "3 d 3 h")]
)
def test_durations(seconds, text):
    assert words.duration(seconds) == text
