from math import nan

import pytest

from monitor.detectors.detector_set import DetectorSet
from monitor.detectors.tuning import Tuning
from monitor.model.errors import TrainmonError
from monitor.settings import load_settings
from tests.support.timeline import Timeline

LOW = {"name": "too low", "metric": "accuracy", "below": 0.6}


def test_a_rule_fires_on_readings_on_end_from_its_step_and_resolves():
    run = Timeline(tuning={"rules": [LOW | {"readings": 3, "from_step": 30}]})
    run.series("accuracy", [0.1, 0.1, 0.5, 0.5, 0.6, 0.5, nan, 0.4])
    assert not run.alerts
    run.log(accuracy=0.3)
    assert (run.alert.kind, run.alert.subject, run.alert.step) == ("rule", "too low", 60)
    assert run.alert.summary == "too low: accuracy is 0.3, below 0.6 for 3 readings since step 60."
    run.log(accuracy=0.7)
    assert run.sent() == [("firing", "rule"), ("resolved", "rule")]


def test_each_rule_has_its_own_alert_which_ends_if_the_rule_is_removed():
    high = {"name": "KL", "metric": "kl", "above": 1, "severity": "critical"}
    run = Timeline(tuning={"rules": [LOW, high]})
    run.log(accuracy=0.1, kl=2)
    assert [alert.severity for alert in run.alerts] == ["warning", "critical"]
    run.detectors = DetectorSet(Tuning(rules=[high]), run.alerts, run.detectors.dump())
    assert [alert.firing for alert in run.alerts] == [False, True]


def test_an_edited_rule_judges_the_stored_readings_afresh():
    run = Timeline(tuning={"rules": [LOW]})
    run.log(accuracy=0.5)
    run.detectors = DetectorSet(
        Tuning(rules=[LOW | {"below": 0.4}]), run.alerts, run.detectors.dump()
    )
    assert run.detectors.needs_replay
    run.detectors.replay([run.signals], run.run)
    assert not run.alert.firing


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "give `below` or `above`"),
        ("below = 2\nabove = 1", "every value would offend"),
        ("below = 1\nreading = 2", "unknown key `rule.0.reading`"),
        ('below = 1\n[[rule]]\nname = "a"\nmetric = "x"\nabove = 1', "same name"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, keys, words):
    (tmp_path / "x.toml").write_text(f'[[rule]]\nname = "a"\nmetric = "loss"\n{keys}\n')
    with pytest.raises(TrainmonError, match=words):
        load_settings(tmp_path / "x.toml")
