"""A slice of `python -m benchmarks.loops`."""

import pytest

from benchmarks.loops.generator import make_log
from benchmarks.loops.marking import mark


@pytest.mark.parametrize("seed", range(60))
def test_a_hand_written_loop_is_read_right(tmp_path, seed):
    assert mark(make_log(seed), tmp_path).faults == []


def test_a_misread_log_would_be_marked_wrong(tmp_path):
    log = make_log(3)
    log.losses[5] += 1
    assert mark(log, tmp_path).faults
