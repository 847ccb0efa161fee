"""An alert's text keeps up with its trouble, and nobody is paged for that."""

from tests.support.timeline import Timeline, noisy, ramp


def healthy():
    run = Timeline()
    run.halve(2.0**16, 1)
    run.losses(noisy(2, 200))
    return run


def test_a_collapse_gives_the_lowest_scale():
    run = healthy()
    run.halve(2.0**15, 4)
    assert run.sent() == [("firing", "loss_scale_collapse")]
    assert "to 2048 " in run.alert.summary
    run.halve(2.0**11, 7)
    assert "from 32768 to 16 " in run.alert.summary
    assert run.sent() == []


def test_a_collapse_keeps_up_after_the_spike_that_made_it_critical_has_passed():
    run = healthy()
    run.losses([8.0])
    run.halve(2.0**15, 4)
    run.losses([2.0])
    run.halve(2.0**11, 3)
    collapse = run.alerts[-1]
    assert (collapse.severity, "to 256 " in collapse.summary) == ("critical", True)


def test_a_spike_gives_its_peak():
    run = healthy()
    run.losses([8.0, 20.0, 9.0])
    assert "at step 2011, and went from about " in run.alert.summary
    assert run.alert.summary.endswith(" to 20 at step 2021.")


def test_a_divergence_gives_the_newest_level_and_keeps_its_onset():
    run = healthy()
    run.save()
    run.losses(ramp(2, 5, 200))
    before = run.alerts[-1]
    run.sent()
    run.losses([9.0] * 100)
    after = next(alert for alert in run.alerts if alert.kind == "divergence")
    assert " to 9 " in after.summary
    assert (after.number, after.step) == (before.number, before.step)
    assert "The last good checkpoint is checkpoint-2001." in after.advice
    assert ("firing", "divergence") not in run.sent()


def test_a_regression_gives_the_worst_evaluation():
    run = Timeline()
    run.evaluations([2.0, 1.5, 1.2, 1.0, 1.2, 1.4, 1.6, 1.8, 2.5, 2.4])
    assert " to 2.5 " in run.alert.summary
    assert run.sent() == [("firing", "eval_regression")]


def test_a_slowdown_gives_a_pace_that_has_grown_worse():
    run = Timeline()
    run.ticks(2000, 2.0)
    run.ticks(300, 6.0)
    assert float(run.alert.summary.split()[3]) < 3.5
    run.ticks(300, 30.0)
    assert float(run.alert.summary.split()[3]) > 8
    assert run.sent() == [("firing", "slowdown")]
