"""kill -9 at any moment loses nothing and doubles nothing."""

from tests.support.killing import differences_after_kills


def test_readings_and_alerts_equal_those_of_one_scan(tmp_path):
    assert differences_after_kills(tmp_path, kills=5, seed=1) == []
