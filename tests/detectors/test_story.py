from math import nan

import pytest
from msgspec import structs
from pydantic import ValidationError

from monitor.detectors.detector_set import DetectorSet
from monitor.detectors.registry import DETECTORS
from monitor.detectors.tuning import DetectorSettings, Tuning
from monitor.model.events import Cause
from tests.support.timeline import Timeline, noisy

COLLAPSE = "loss_scale_collapse"


def collapsing():
    run = Timeline()
    run.losses(noisy(2, 30), loss_scale=2.0**14)
    run.save()
    run.halve(2.0**14, 5)
    run.save()
    return run


def test_collapse_then_nan_then_crash_is_one_incident_growing_worse():
    run = collapsing()
    run.losses([nan])
    run.fail(final=True)
    assert run.sent() == [
        ("firing", COLLAPSE),
        ("firing", "nan"),
        ("updated", COLLAPSE),
        ("firing", "crash"),
    ]
    for alert in run.alerts:
        assert (alert.incident, alert.severity) == (1, "critical")
        assert alert.advice.endswith("The last good checkpoint is checkpoint-300.")
    for alert in run.alerts[1:]:
        assert "the loss-scale collapse at step 301 has grown worse" in alert.summary


def test_a_time_limit_does_not_follow_from_a_collapse():
    run = collapsing()
    run.fail(Cause.TIME_LIMIT, final=True)
    run.conclude()
    assert [alert.incident for alert in run.alerts] == [1, 2]


def test_a_nan_that_is_flushed_after_the_crash_joins_its_incident():
    run = Timeline()
    run.advance(100)
    run.fail(final=True)
    run.also(loss=nan)
    assert run.alerts[1].incident == 1
    assert run.alerts[1].summary.endswith("It was followed by the crash at step 100.")


def test_what_spoiled_the_result_stays_firing_at_the_end():
    run = collapsing()
    run.finish()
    run.conclude()
    assert run.alert.firing


def test_flapping_pages_twice_and_then_only_for_trouble_that_lasts():
    run = Timeline()
    run.losses([2.1, 2.0, nan] * 30 + [2.0])
    assert [(alert.incident, alert.firing) for alert in run.alerts] == [(1, False), (1, False)]
    run.losses([nan] * 4)
    assert (run.alerts[2].step, run.alerts[2].firing) == (920, True)


def test_flapping_is_forgiven_after_a_quiet_spell():
    run = Timeline()
    run.losses([2.0, nan] * 5 + noisy(2, 600) + [nan])
    assert [alert.incident for alert in run.alerts] == [1, 1, 3]


def test_trouble_that_is_held_back_is_told_when_the_log_ends():
    run = Timeline()
    run.losses([2.0, nan] * 5)
    run.conclude()
    assert [alert.firing for alert in run.alerts] == [False, False, True]


def test_a_replay_corrects_steps_and_sends_nothing_again():
    run = Timeline()
    run.losses(noisy(2, 10))
    run.log("the line", loss=nan)
    run.sent()
    corrected = [structs.replace(r, steps=[r.steps[0] * 5], lines=None) for r in run.signals]
    run.detectors.replay([corrected], run.run)
    assert run.sent() == []
    assert (run.alert.number, run.alert.step, run.alert.evidence) == (1, 550, ("the line",))
    assert "step 550" in run.alert.summary
    run.losses([2.0])
    assert run.sent() == [("resolved", "nan")]


def test_a_replay_tells_of_trouble_in_history_that_turned_up_late():
    source, run = Timeline(), Timeline()
    source.losses([2.0, 2.0, nan])
    run.fail(final=True)
    run.detectors.replay([source.signals], source.run)
    run.detectors.replay([source.signals], source.run)
    assert run.sent() == [("firing", "crash"), ("firing", "nan")]


def test_lost_state_is_rebuilt_by_a_replay():
    run = collapsing()
    before = run.alerts
    run.detectors = DetectorSet(run.tuning, before)
    run.detectors.replay([[signal] for signal in run.signals], run.run)
    assert (run.alerts, run.sent(), run.last_good) == (before, [], "checkpoint-300")


def test_a_replay_resolves_an_alert_that_it_no_longer_finds():
    healthy, run = Timeline(), Timeline()
    healthy.losses([2.0, 2.0, 1.9])
    run.losses([2.0, 2.0, nan])
    run.fail(final=True)
    run.sent()
    run.detectors.replay([healthy.signals], run.run)
    assert run.sent() == [("resolved", "nan")]


def test_a_replay_keeps_an_alert_that_only_the_end_of_the_log_showed():
    run = Timeline()
    run.losses([2.0, nan] * 5)
    run.conclude()
    run.sent()
    run.detectors.replay([run.signals], run.run, concluded=True)
    assert run.sent() == []


@pytest.mark.parametrize("part", [None, {"version": 0, "state": {}}, {"version": 1, "state": 7}])
def test_a_new_or_changed_detector_leaves_the_others_their_state(part):
    run = collapsing()
    saved = run.detectors.dump()
    assert not DetectorSet(run.tuning, run.alerts, saved).needs_replay
    restored = DetectorSet(run.tuning, run.alerts, saved | {"Nan": part})
    assert restored.needs_replay
    assert restored.dump() | {"Nan": None} == saved | {"Nan": None}


def test_a_kind_can_be_switched_off_even_while_it_fires():
    run = collapsing()
    run.detectors = DetectorSet(
        Tuning(**{COLLAPSE: {"enabled": False}}), run.alerts, run.detectors.dump()
    )
    run.halve(2.0**9, 9)
    assert run.sent() == [("resolved", COLLAPSE)]


def test_every_kind_has_a_table_of_settings():
    assert {detector.kind for detector in DETECTORS} == set(Tuning.model_fields) - {"rules"}


def test_a_runs_name_changes_only_the_keys_that_its_table_gives():
    settings = DetectorSettings(
        stall={"factor": 9},
        runs={"sft-*": {"stall": {"after": 60}}, "*7b": {"stall": {"after": 90}}},
    )
    assert settings.for_run("dpo").stall.after is None
    assert settings.for_run("sft-1b").stall.after == 60
    assert (settings.for_run("sft-7b").stall.after, settings.for_run("sft-7b").stall.factor) == (
        90,
        9,
    )
    flagged = settings.with_stall_after(5).for_run("sft-7b").stall
    assert (flagged.after, flagged.factor) == (5, 9)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(ValidationError, match="aftr"):
        DetectorSettings(runs={"*": {"stall": {"aftr": 1}}})
