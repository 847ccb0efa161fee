"""Prefixes, timestamps, envelopes and odd bytes."""

import json

import pytest

from monitor.formats.text import TextParser
from monitor.model.values import log_time_text
from tests.support.text_logs import (
    megatron_line,
    read,
    series,
    trainer_log,
)

LINE = "iter 20: loss 3.5, time 120.51ms"


@pytest.mark.parametrize(
    "form",
    [
        "[default0]:{}",
        "[rank3]: {}",
        " 3: {}",
        "P1  3: {}",
        "node01: {}",
        "10.0.0.2: [default0]:[rank8]: {}",
        "[1,3]<stdout>:{}",
        "Thu Feb 25 12:10:53 2021[1,0]<stdout>:{}",
        "\x1b[36m(RayTrainWorker pid=123, ip=10.0.0.2)\x1b[0m {} [repeated 7x across cluster]",
        "[pod/job-0/main] 2026-03-01T10:00:00.123456789Z {}",
        "trainer-1  | {}",
        "[2026-03-01 10:00:00,123] [INFO] [train.py:7:main] [Rank 0] {}",
        "[INFO|trainer.py:1633] 2026-03-01 10:00:00,123 >> {}",
        "03/01/2026 10:00:00 - INFO - __main__ - {}",
        "[2026-03-01 10:00:00,123][__main__][INFO] - {}",
        "[NeMo I 2026-03-01 10:00:00 module:12] {}",
        "INFO:root:{}",
        "| {} |",
        "\x1b[1;32m{}\x1b[0m\r",
        "\0\0\0{}",
    ],
)
def test_prefixes_and_wrapping_change_nothing(form):
    parser = TextParser()
    assert series(parser.feed(form.format(LINE).encode() + b"\n")) == [(20, 3.5)]
    assert parser.report().formats == ["nanoGPT"]


@pytest.mark.parametrize(
    "stamp",
    [
        "2026-03-21 14:05:06,123",
        "[2026-03-21T14:05:06.123456+02:00]",
        "2026/03/21 14:05:06",
        "03/21/2026 14:05:06",
        "21/03/2026 14:05:06",
        "21.03.2026 14:05:06",
        "03/21/2026 02:05:06 PM",
        "26-03-21 14:05:06",
        "20260321 14:05:06",
        "Sat Mar 21 14:05:06 2026",
        "Sat Mar 21 14:05:06 CET 2026",
        "21-Mar-2026 14:05:06",
        "[2026-03-21_14:05:06]",
    ],
)
def test_timestamps(stamp):
    (reading,) = read(f"{stamp} step 1 loss 0.5\n")
    assert log_time_text(reading.times[0]) == "2026-03-21T14:05:06"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[23:59:59.5]", "[00:00:01.5]"),
        ("12/31 23:59:59", "01/01 00:00:01"),
        ("I0531 23:59:59.000000 7 a.py:1]", "I0601 00:00:01.000000 7 a.py:1]"),
        ("01/03/2026 23:59:59", "02/03/2026 00:00:01"),
    ],
)
def test_a_clock_that_leaves_something_out_does_not_leap(before, after):
    first, second = read(f"{before} step 1 loss 0.5\n{after} step 2 loss 0.5\n")
    assert second.times[0] - first.times[0] == 2


def test_a_forecast_is_not_the_time():
    (reading,) = read("step 1 loss 0.5 ETA: 2026-03-21 14:05:06\n")
    assert reading.times is None


def test_crlf_reads_like_lf():
    text = trainer_log() + "\n" + "".join(map(megatron_line, range(1, 9)))
    assert series(read(text.replace("\n", "\r\n"))) == series(read(text))


def test_docker_and_kubernetes_join_their_partial_lines():
    time = "2026-03-01T10:00:00.5Z"
    docker = "".join(
        json.dumps({"log": part, "stream": "stdout", "time": time}, separators=(",", ":")) + "\n"
        for part in ("step 1 loss 0.", "25\n")
    )
    for text in (docker, f"{time} stdout P step 1 loss 0.\n{time} stdout F 25\n"):
        (reading,) = read(text)
        assert (reading.metrics, reading.times) == ({"loss": [0.25]}, [1772359200.5])


def test_recent_lines_are_as_a_terminal_shows_them():
    parser = TextParser()
    parser.feed(b"".join(b"line %d\n" % n for n in range(99)) + b"\x1b[31mred\x1b[0m\r\n")
    parser.feed(b"x" * 999 + b"\n\r 1/3\r 2/3")
    lines = parser.recent_lines()
    assert len(lines) == 30
    assert lines[-4:] == ["line 98", "red", "x" * 400, " 2/3"]
    assert TextParser(saved=parser.dump()).recent_lines()[-4:] == lines[-4:]


def test_a_folded_dict_may_open_after_a_loggers_prefix():
    folded = "INFO:tensorflow:{{'Loss/box_loss': 0.5,\n 'Loss/total_loss': {},\n 'lr': 0.1}}\n"
    text = "".join(folded.format(loss) for loss in (2.5, 2.25, 2.0))
    assert [loss for _, loss in series(read(text))] == [2.5, 2.25, 2.0]
