import pytest

from monitor.detectors.detector_set import DetectorSet
from monitor.model.events import Cause, Phase
from monitor.model.signals import Ticks
from tests.support.timeline import Timeline, noisy, ramp


def steady(seconds=1.0, **options):
    run = Timeline(**options)
    run.ticks(130, seconds, live=True)
    return run


def test_a_steady_run_stalls_within_three_minutes_and_resolves_with_a_step():
    run = steady()
    limit = run.patience()
    assert 120 < limit < 180
    run.watch(limit - 1)
    assert not run.alerts
    run.watch(limit)
    assert (run.alert.kind, run.alert.severity, run.alert.step) == ("stall", "critical", 130)
    assert run.patience(limit) is None
    run.ticks(1, 7200, live=True)
    run.conclude()
    assert run.sent() == [("firing", "stall"), ("resolved", "stall")]


def test_a_long_hang_does_not_teach_patience():
    run = steady()
    run.watch(200)
    run.ticks(1, 7200, live=True)
    assert run.patience() < 180


def test_slow_steps_get_a_longer_limit():
    assert steady(420).patience() == pytest.approx(2100)


def test_a_pause_that_was_seen_before_is_allowed_for():
    run = steady()
    run.ticks(1, 118, live=True)
    assert run.patience() > 200


def test_an_announced_pause_gets_half_an_hour_until_its_length_is_known():
    run = steady()
    run.run.phase = Phase.SAVING
    run.watch(1000)
    run.ticks(1, 60, pause=Phase.SAVING, live=True)
    assert not run.alerts
    assert run.patience() < 180
    run.run.phase = Phase.SAVING
    assert run.patience() == 240


def test_the_config_announces_an_evaluation_too():
    assert steady(eval_steps=130).patience() == 1800


def test_output_that_arrives_in_bursts_sets_the_rhythm():
    run = Timeline()
    for _ in range(5):
        run.ticks(300, 1.0)
        run.run.seconds_timed += 300
        run.detectors.moved(300, run.run)
        run.watch(0)
        assert run.patience() > 500


def test_before_the_first_step_only_a_live_job_can_stall():
    run = Timeline()
    assert run.patience() is None
    assert run.patience(job_alive=True) == 1800
    run.watch(1800, job_alive=True)
    assert (run.alert.kind, run.alert.step) == ("stall", None)


def test_a_fixed_limit_replaces_the_learned_one_but_spares_the_start():
    run = Timeline(tuning={"stall": {"after": 3}})
    assert run.patience(job_alive=True) > 60
    run.ticks(1, 1.0, live=True)
    run.run.phase = Phase.SAVING
    assert run.patience() == 3


def test_a_job_that_keeps_pausing_pages_twice_and_then_only_for_longer():
    run = steady(tuning={"stall": {"after": 3}})
    for _ in range(10):
        run.watch(5)
        run.ticks(1, 5, live=True)
    assert [alert.incident for alert in run.alerts] == [1, 1]
    run.watch(11)
    assert len(run.alerts) == 3


@pytest.mark.parametrize("end", [Timeline.finish, Timeline.fail])
def test_a_run_that_has_ended_does_not_stall(end):
    run = steady()
    end(run)
    run.watch(1e5)
    assert "stall" not in run.kinds


@pytest.mark.parametrize("gap", [1200, 8220])
def test_a_long_gap_in_a_logs_past_is_a_stall_that_has_resolved(gap):
    run = Timeline()
    run.ticks(53, 41, steps=100)
    run.ticks(1, gap, steps=100)
    run.ticks(50, 41, steps=100)
    run.conclude()
    assert (run.alert.kind, run.alert.step, run.alert.firing) == ("stall", 5300, False)


@pytest.mark.parametrize(
    ("gap", "pause", "times"), [(400, None, 1), (1200, None, 3), (9000, Phase.EVALUATING, 1)]
)
def test_short_recurring_or_announced_gaps_are_no_stall(gap, pause, times):
    run = Timeline()
    for _ in range(times):
        run.ticks(500, 1.0)
        run.ticks(1, gap, pause=pause)
    run.ticks(50, 1.0)
    run.conclude()
    assert not run.alerts


def test_steps_that_stay_slow_warn_and_resolve_when_they_speed_up():
    run = Timeline()
    run.ticks(1000, 2.0)
    run.ticks(200, 6.0)
    assert (run.alert.kind, run.alert.severity) == ("slowdown", "warning")
    assert 985 <= run.alert.step <= 1015
    assert "where 2 s is usual" in run.alert.summary
    run.ticks(70, 2.0)
    assert not run.alert.firing


def test_a_slowdown_shows_in_a_run_of_half_a_minute_and_ends_with_it():
    run = Timeline()
    run.ticks(9, 1.0, steps=11)
    run.ticks(12, 1.0, steps=2)
    assert run.alert.firing
    run.finish()
    assert not run.alert.firing


def test_a_brief_slow_patch_and_frequent_pauses_are_no_slowdown():
    run = Timeline()
    run.ticks(2000, 1.0)
    run.ticks(50, 4.0)
    for _ in range(50):
        run.ticks(20, 1.0)
        run.ticks(1, 90)
    assert not run.alerts


def test_a_stated_batch_size_ramp_is_no_slowdown():
    run = Timeline()
    for size in (32.0, 128.0, 512.0):
        run.also(loss=2.0, global_batch_size=size)
        run.also(eval_loss=2.0)
        run.ticks(500, size / 32)
    assert not run.alerts


def test_answers_that_grow_longer_are_no_slowdown_but_slow_steps_beside_them_are():
    run = Timeline()
    for length in [*ramp(200, 2000, 300), *noisy(2000, 200, spread=0.1)]:
        run.also(**{"completions/mean_length": length})
        run.ticks(1, length / 100)
    assert not run.alerts
    for length in noisy(2000, 30, spread=0.1):
        run.also(**{"completions/mean_length": length})
        run.ticks(1, 100)
    assert run.kinds == ["slowdown"]


def test_a_bar_that_may_be_preparing_data_has_no_slowdown():
    run = Timeline()
    for step in range(1, 1200):
        run.run.attempt.step = step
        run.send(Ticks([step], [1], [1.0 if step < 900 else 9.0]))
    run.conclude()
    assert not run.alerts


def test_a_slowdown_is_judged_by_its_own_attempt_when_later_ones_are_read_with_it():
    run = Timeline()
    run.ticks(1000, 2.0)
    run.ticks(200, 6.0)
    run.relaunch()
    at_once = DetectorSet(run.tuning)
    at_once.observe(run.signals, run.run)
    assert [(alert.kind, alert.attempt) for alert in at_once.alerts] == [("slowdown", 1)]


@pytest.mark.parametrize(
    ("seconds", "steps_before", "steps_after"),
    [(10, 300, 1), (3, 40, 5), (20, 5000, 500)],
    ids=["skipping seen data", "a full loader", "filling a replay buffer"],
)
def test_a_fast_opening_sets_no_norm(seconds, steps_before, steps_after):
    run = Timeline()
    run.ticks(seconds, 1.0, steps=steps_before)
    run.ticks(500, 1.0, steps=steps_after)
    assert not run.alerts


def test_a_bar_that_has_yet_to_show_a_loss_stalls_as_soon_as_any():
    run = Timeline()
    run.run.attempt.total_steps = 5000
    for step in range(1, 130):
        run.run.attempt.step = step
        run.detectors.moved(1.0, run.run)
        run.watch(0)
    assert run.patience() < 180
    run.run.attempt.step = 5000
    assert run.patience() is None


@pytest.mark.parametrize(("silence", "kinds"), [(9500, ["stall", "crash"]), (7203, ["crash"])])
def test_a_hang_that_the_time_limit_ended_is_told_unless_a_time_zone_explains_it(silence, kinds):
    run = Timeline()
    for second in range(10, 500, 10):
        run.ticks(1, 10.0, steps=10, at=second)
    run.fail(Cause.TIME_LIMIT, final=True, at=490 + silence)
    run.conclude()
    assert run.kinds == kinds
    assert {alert.incident for alert in run.alerts} == {1}


def test_a_run_that_slows_bit_by_bit_does_not_take_its_norm_along():
    run = Timeline()
    for line in range(150):
        run.ticks(1, 40 + line, steps=10)
    assert run.kinds == ["slowdown"]


def test_a_slowdown_shows_with_an_evaluation_between_every_two_lines():
    run = Timeline()
    run.ticks(1, 30, steps=100)
    run.ticks(20, 110, steps=100, pause=Phase.EVALUATING)
    assert not run.alerts
    run.ticks(5, 360, steps=100, pause=Phase.EVALUATING)
    assert (run.alert.kind, run.alert.step) == ("slowdown", 2101)


def test_a_slowdown_that_lasts_to_the_finish_needs_half_as_long():
    run = Timeline()
    run.ticks(2000, 1)
    run.ticks(100, 5)
    assert not run.alerts
    run.finish()
    assert run.sent() == [("firing", "slowdown"), ("resolved", "slowdown")]


def test_a_longer_sequence_sets_a_new_norm_beside_an_unchanged_batch_size():
    run = Timeline()
    for length in [2048] * 50 + [8192] * 50:
        run.also(loss=2 + 1 / (1 + run.step), batch_size=64, seq_len=length)
        run.ticks(1, length / 100, steps=10)
    assert not run.alerts


@pytest.mark.parametrize(("before", "kinds"), [(500, []), (3030, ["stall", "stall"])])
def test_two_like_gaps_are_a_habit_only_if_none_was_due_earlier(before, kinds):
    run = Timeline()
    for steps in (before, 500):
        run.ticks(steps, 1)
        run.ticks(1, 1500)
    run.conclude()
    assert run.kinds == kinds
