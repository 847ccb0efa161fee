"""What the harnesses in fuzz/ have found, and their seeds, so that they keep working."""

import importlib
import math

import pytest

import fuzz
from fuzz.findings import nothing_swallowed
from fuzz.pipeline import check_files
from monitor.cli.display.sparkline import BLOCKS, Curve, sparkline
from monitor.formats import sniff
from monitor.formats.numbers import parse_number
from monitor.formats.patterns import UserPattern
from monitor.formats.text import TextParser
from monitor.formats.text.reader import Reader
from monitor.model.files import FileKind
from tests.support.logs import megatron_line, megatron_log
from tests.support.parsing import parse
from tests.support.text_logs import bar, read, series, settled


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_a_harness_finds_nothing_in_its_seeds(target):
    harness = importlib.import_module(f"fuzz.{target}")
    seeds = harness.seeds()
    assert seeds
    for seed in seeds:
        harness.check(seed)


def test_an_error_that_the_text_engine_swallows_is_a_finding(monkeypatch):
    monkeypatch.setattr(Reader, "take", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), nothing_swallowed():
        TextParser().feed(megatron_line(1).encode())


@pytest.mark.parametrize(
    ("text", "value"),
    [(".0", 0), ("-.0", 0), ("+.0", 0), ("1,000.0", 1000), ("-Infinity.0", -math.inf)],
)
def test_a_number_may_end_in_point_zero(text, value):
    assert parse_number(text) == value


def test_a_bar_with_a_bare_point_zero_keeps_its_loss():
    log = "".join(bar(n, 3, "Epoch 0", f"loss=1.{n}, acc=.0") for n in (1, 2, 3))
    assert series(read(log)) == [(1, 1.1), (2, 1.2), (3, 1.3)]


@pytest.mark.parametrize("lowest", [-1e-3, -50.0, -1e308])
def test_a_curve_drawn_from_zero_may_go_below_it(lowest):
    curve = Curve([1, 2], [lowest, 1e-9], has_steps=True)
    line = sparkline(curve, curve.axis(2), log=False, from_zero=True)
    assert line.plain == BLOCKS[0] + BLOCKS[-1]


def test_a_pattern_in_re2s_own_syntax_identifies_a_file():
    pattern = UserPattern(regex=r"^\pL+ (?P<loss>\S+)\z")
    assert sniff("values", "Güte 2.5\n".encode(), whole=True, patterns=[pattern]) is FileKind.LOG


def test_epochs_that_add_up_past_any_step_keep_their_losses():
    drawn = [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (999_999, 1), (999_999, 2)]
    log = "".join(bar(n, 2**53, f"Epoch {epoch}", f"loss=1.{n}") for epoch, n in drawn)
    [run] = check_files({"train.log": log}).runs
    assert run["metrics"]["loss"]["count"] == 7


def test_a_long_line_does_not_stay_in_the_saved_state():
    long_line = megatron_line(41).replace("iteration ", "iteration" + " " * 200_000, 1)
    parser = TextParser()
    events = parser.feed((megatron_log(1, 40) + long_line).encode())
    assert series(events)[-1][0] == 41
    assert len(parser.dump()) < 50_000


def test_a_bar_that_jumps_back_for_one_redraw_reads_the_same_at_any_cut():
    log = "".join(bar(n, 200, seconds=0) for n in (*range(9), 2, *range(9, 30))).encode() + b"\n"
    whole = settled(parse(FileKind.LOG, "train.log", log)[0])
    for cut in range(0, len(log), 20):
        assert settled(parse(FileKind.LOG, "train.log", log, [cut])[0]) == whole
