from math import inf, nan

import pytest

from tests.support.timeline import Timeline, noisy


def healthy(**options):
    run = Timeline(**options)
    for loss in noisy(1.5, 10):
        run.log(loss=loss, grad_norm=loss / 3)
    return run


@pytest.mark.parametrize(("value", "word"), [(nan, "NaN"), (inf, "infinite"), (-inf, "infinite")])
def test_a_non_finite_loss_alerts_on_its_own_record(value, word):
    run = healthy()
    run.log("step 110 | loss bad", loss=value)
    assert (run.alert.kind, run.alert.severity, run.alert.step) == ("nan", "critical", 110)
    assert run.alert.summary.startswith(f"Loss has been {word} since step 110")
    assert run.alert.evidence == ("step 110 | loss bad",)


def test_a_zero_with_a_nan_gradient_alerts_at_once_and_dates_from_the_first_bad_gradient():
    run = healthy()
    run.log(loss=0.9, grad_norm=nan)
    assert not run.alerts
    run.log(loss=0.0, grad_norm=nan)
    assert (run.alert.kind, run.alert.step) == ("nan", 110)
    assert run.alert.evidence == (
        "step 110: loss 0.9, grad_norm nan",
        "step 120: loss 0, grad_norm nan",
    )


def test_the_zero_and_the_gradient_may_come_in_separate_records():
    run = healthy()
    run.log(loss=0.0)
    run.also(grad_norm=nan)
    assert run.kinds == ["nan"]


@pytest.mark.parametrize("beside", [{}, {"grad_norm": 1.414}, {"grad_norm": 0.0}])
def test_a_loss_that_drops_to_zero_and_stays_is_a_nan(beside):
    run = healthy()
    run.losses([0.0] * 6, **beside)
    assert (run.alert.kind, run.alert.step, run.alert.firing) == ("nan", 110, True)


def test_a_run_that_is_nan_from_its_first_reading():
    run = Timeline()
    run.losses([0.0] * 3, grad_norm=nan)
    assert (run.alert.kind, run.alert.step) == ("nan", 10)


def test_skipped_fp16_steps_are_routine():
    run = Timeline(every=1, precision="fp16")
    run.losses(noisy(2, 16), grad_norm=nan)
    for index, loss in enumerate(noisy(2, 200)):
        run.log(loss=loss, grad_norm=inf if index % 40 == 0 else loss)
    assert not run.alerts


def test_gradients_that_stay_nan_alert_though_the_loss_looks_fine():
    run = healthy()
    run.losses(noisy(1.5, 5), grad_norm=nan)
    assert (run.alert.kind, run.alert.step) == ("nan", 110)


def test_honest_zeros_are_no_nan():
    rounded = Timeline()
    rounded.losses([1.0, 0.1, 0.001, 0.0001, 0.0, 0.0, 0.0], grad_norm=0.01)
    rounded.log(loss=0.0, grad_norm=nan)
    grpo = Timeline()
    grpo.log(loss=0.3, grad_norm=1.0, reward=0.2)
    grpo.losses([0.0] * 5, grad_norm=0.0, reward=0.2)
    grpo.log(loss=0.0, grad_norm=nan, reward=0.2)
    hinge = healthy()
    for gradient in noisy(1, 10):
        hinge.log(loss=0.0, grad_norm=gradient)
    assert not rounded.alerts + grpo.alerts + hinge.alerts


def test_a_skipped_step_printed_as_zero_beside_its_scale_is_no_nan():
    run = healthy(every=1)
    run.log(loss=0.0, grad_norm=nan, loss_scale=4096.0)
    run.log(loss=1.5, grad_norm=0.5, loss_scale=4096.0)
    assert not run.alerts


def test_it_resolves_with_the_next_finite_loss():
    run = healthy()
    run.losses([nan, nan, 1.5])
    assert run.sent() == [("firing", "nan"), ("resolved", "nan")]


def test_nan_in_evaluation_warns_and_grows_critical_when_training_follows():
    run = healthy()
    run.evaluations([nan, nan])
    assert run.alert.severity == "warning"
    run.log(loss=nan)
    assert run.sent() == [("firing", "nan"), ("updated", "nan")]
    assert (run.alert.severity, run.alert.step) == ("critical", 130)


@pytest.mark.parametrize(
    ("skipped", "nans", "kinds"), [(0, 0, ["nan"]), (10, 10, ["nan"]), (10, 0, [])]
)
def test_a_megatron_line_with_no_loss_is_a_nan_unless_its_steps_were_only_skipped(
    skipped, nans, kinds
):
    run = healthy()
    run.log(**{"number of skipped iterations": skipped, "number of nan iterations": nans})
    assert run.kinds == kinds


def test_a_tiny_last_mean_does_not_hide_the_nan():
    run = healthy(every=500)
    run.log(loss=0.006, grad_norm=nan)
    run.log(loss=0.0, grad_norm=nan)
    assert (run.alert.kind, run.alert.step) == ("nan", 5500)


def test_a_log_that_ends_in_bad_gradients_is_a_nan():
    run = healthy(every=1)
    run.losses(noisy(1.5, 6), grad_norm=nan)
    assert not run.alerts
    run.conclude()
    assert (run.alert.kind, run.alert.step) == ("nan", 11)


@pytest.mark.parametrize(("precision", "kinds"), [("bf16", ["nan"]), ("fp16", []), (None, [])])
def test_a_last_nan_gradient_counts_where_no_scaler_could_have_skipped_it(precision, kinds):
    run = Timeline(precision=precision)
    run.log(loss=2, grad_norm=1)
    run.log(loss=2, grad_norm=nan)
    assert not run.alerts
    run.finish()
    assert run.kinds == kinds


def test_two_zeros_that_end_the_log_spoil_the_save_just_before_them():
    run = Timeline()
    for loss in (2, 1.9, 0.7):
        run.log(loss=loss)
        run.save()
    run.losses([0.0, 0.0])
    assert not run.alerts
    run.conclude()
    assert (run.alert.kind, run.alert.step, run.last_good) == ("nan", 40, "checkpoint-20")


@pytest.mark.parametrize(("name", "severity"), [("Loss_G", "critical"), ("box_loss", "warning")])
def test_another_loss_that_stays_non_finite_alerts_until_it_is_finite(name, severity):
    run = Timeline()
    run.series(name, [1.5] * 10 + [nan] * 8, loss=0.7)
    assert (run.alert.kind, run.alert.severity, run.alert.step) == ("nan", severity, 110)
    assert run.alert.summary.startswith(name)
    run.log(loss=0.7, **{name: 1.4})
    assert not run.alert.firing


def test_another_loss_that_ends_the_log_non_finite_needs_fewer_readings():
    run = Timeline()
    run.series("aux_loss", [1.5] * 10 + [nan] * 2, loss=0.7)
    assert not run.alerts
    run.conclude()
    assert run.kinds == ["nan"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("mask_loss", [nan] * 40),
        ("mask_loss", [1.0, 1.1, nan, nan, nan] * 8 + [nan] * 9),
        ("val_mask_loss", [1.0] * 10 + [nan] * 30),
    ],
)
def test_losses_that_are_nan_by_design_are_silent(name, values):
    run = Timeline()
    run.series(name, values)
    run.conclude()
    assert not run.alerts


def test_parts_that_go_nan_with_the_main_loss_add_no_alert():
    run = Timeline()
    for value in [1.0] * 10 + [nan] * 20:
        run.log(loss=value, box_loss=value)
    run.conclude()
    assert run.alert.subject is None


def warming_up(episodes, counter="Episode"):
    run = Timeline()
    for episode in range(episodes):
        run.log(f"{counter} {episode} | loss nan", loss=nan, reward=20.0 + episode % 7)
    return run


def test_an_agent_that_has_yet_to_learn_logs_nan_as_a_placeholder():
    run = warming_up(40)
    run.log(loss=0.5, reward=21.0)
    assert not run.alerts
    run.log(loss=nan, reward=22.0)
    assert run.kinds == ["nan"]


def test_an_agent_whose_loss_never_is_a_number_is_told():
    assert warming_up(500).kinds == ["nan"]
    run = warming_up(40)
    run.conclude()
    assert run.kinds == ["nan"]


def test_a_policy_that_learns_at_every_step_has_no_placeholder():
    assert warming_up(1, counter="step").kinds == ["nan"]
