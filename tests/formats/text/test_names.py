"""Common metric names, and numbers as trainers print them."""

import math

import pytest

from monitor.formats.names import common_names
from monitor.formats.numbers import parse_count, parse_number


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (("lm loss", "loss scale", "grad norm"), ("loss", "loss_scale", "grad_norm")),
        (("train/CrossEntropyLoss", "lr-AdamW"), ("loss", "learning_rate")),
        (("loss_cls", "total_loss"), ("loss_cls", "loss")),
        (("train_loss_epoch", "train_loss_step"), ("train_loss_epoch", "loss")),
        (("Task Loss", "KD Loss"), ("loss", "KD Loss")),
        (("val_loss", "best_loss", "loss_weight"), ("eval_loss", "best_loss", "loss_weight")),
    ],
)
def test_one_key_at_most_gets_each_common_name(keys, names):
    assert common_names(keys) == names


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-05", 1e-5), ("1.2E+00", 1.2), ("1,234.5", 1234.5), ("2.", 2), ("-Infinity", -math.inf)],
)
def test_numbers(text, value):
    assert parse_number(text) == value


def test_lightnings_nan():
    assert math.isnan(parse_number("nan.0"))


@pytest.mark.parametrize("value", ["", "1,23", "1_00", "info", "1e", True, None, 10**400])
def test_what_is_no_number(value):
    assert parse_number(value) is None


@pytest.mark.parametrize("value", ["-1", "2.5", "nan", "1e300"])
def test_what_is_no_count(value):
    assert parse_count(value) is None
