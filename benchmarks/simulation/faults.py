"""Each fault changes the lines of a healthy run from its onset on."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.simulation import healthy
from benchmarks.simulation.healthy import GPU_GIB, Line, Relaunch
from benchmarks.simulation.recipe import Recipe, log_uniform
from monitor.model.alerts import Kind
from monitor.model.events import Cause

Strike = Callable[[Recipe, list[Line]], None]


def _falling_loss(recipe: Recipe) -> bool:
    return recipe.has_falling_loss


@dataclass(frozen=True)
class Fault:
    name: str
    kind: Kind
    strike: Strike
    suits: Callable[[Recipe], bool] = lambda recipe: True
    at_once: bool = False
    """It strikes after the last healthy line, with no new line to wait for."""
    from_the_start: bool = False
    ends_the_log: bool = False


def _collapse(recipe: Recipe, lines: list[Line]) -> None:
    level, gap = 14, recipe.rng.choice([1, 3, 20])
    for line in lines:
        line.overflows = []
        for step in range(line.step - line.steps + 1, line.step + 1):
            if step % gap == 0 and level > 0:
                line.overflows.append((step, 2.0**level, 2.0 ** (level - 1)))
                level -= 1


def _silent_collapse(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.metrics |= {"learning_rate": lines[0].metrics["learning_rate"], "grad_norm": math.nan}


def _nan(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.metrics["loss"] = math.nan


def _hidden_nan(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.metrics |= {"loss": 0.0, "grad_norm": math.nan}


def _spike(recipe: Recipe, lines: list[Line]) -> None:
    height, fade = recipe.rng.uniform(1, 3), recipe.rng.uniform(0.5, 0.8)
    for index, line in enumerate(lines):
        line.metrics["loss"] += max(recipe.curve(line.step), 1) * height * fade**index


def _divergence(recipe: Recipe, lines: list[Line]) -> None:
    height, ramp = recipe.rng.uniform(1, 4), log_uniform(recipe.rng, 1, len(lines) / 2)
    for index, line in enumerate(lines):
        line.metrics["loss"] += max(recipe.curve(lines[0].step), 1) * height * min(1, index / ramp)


def _overfit(recipe: Recipe, lines: list[Line]) -> None:
    height = recipe.rng.uniform(0.3, 0.8)
    for index, line in enumerate(lines):
        if line.eval_loss is not None:
            line.eval_loss *= 1 + height * index / len(lines)


def _slow(recipe: Recipe, lines: list[Line]) -> None:
    factor = recipe.rng.uniform(2.5, 8)
    for line in lines:
        line.seconds *= factor


def _hang(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].pause, lines[0].is_busy = 86_400, False


def _crash(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].error, lines[0].pause = Cause.EXCEPTION, 86_400


def _saves_stop(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.saved = False


def _cut_save(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].saved = lines[0].cut_save = True


def _disk_fills(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.free_bytes = 10**8


def _nan_weights(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].saved = lines[0].nan_weights = True


def _huge_spike(recipe: Recipe, lines: list[Line]) -> None:
    usual = max(abs(line.metrics["loss"]) for line in lines[:50])
    lines[0].metrics["loss"] = max(usual, 0.1) * log_uniform(recipe.rng, 100, 1e5)


def _late_divergence(recipe: Recipe, lines: list[Line]) -> None:
    del lines[2:]
    level = max(recipe.curve(lines[0].step), 1)
    for index, line in enumerate(lines, 1):
        line.metrics["loss"] += level * recipe.rng.uniform(3, 5) * index


def _at_chance(recipe: Recipe, lines: list[Line]) -> None:
    rng = recipe.rng
    level, spread = math.log(rng.choice([2, 10, 100, 1000, 50257])), log_uniform(rng, 0.001, 0.015)
    for line in lines:
        line.metrics["loss"], line.eval_loss = round(level * rng.gauss(1, spread), 4), None


def _zero_rate(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.metrics |= {"loss": recipe.start * recipe.wobble(), "learning_rate": 0.0}


def _equal_rewards(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.metrics |= {"loss": 0.0, "reward": 1.0, "reward_std": 0.0, "grad_norm": 0.0}


def _last_save(recipe: Recipe, lines: list[Line]) -> int:
    return (lines[0].step - 1) // recipe.save_every * recipe.save_every


def _after(recipe: Recipe, step: int) -> list[Line]:
    return [line for line in healthy.lines(recipe) if line.step > step]


def _dies_at_one_step(recipe: Recipe, lines: list[Line]) -> None:
    saved, fatal = _last_save(recipe, lines), lines[0].step
    del lines[1:]
    for _ in range(4):
        again = [line for line in _after(recipe, saved) if line.step <= fatal]
        again[0].relaunch = Relaunch(Cause.OUT_OF_MEMORY, saved)
        lines += again


def _dies_while_loading(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].relaunch = Relaunch(Cause.PREEMPTED, _last_save(recipe, lines), failed_loads=3)


def _weights_lost(recipe: Recipe, lines: list[Line]) -> None:
    saved = _last_save(recipe, lines)
    lines[:] = _after(recipe, saved)
    lines[0].relaunch = Relaunch(Cause.PREEMPTED, saved)
    for line in lines:
        line.metrics["loss"] = recipe.curve(line.step - saved) * recipe.wobble()


def _schedule_lost(recipe: Recipe, lines: list[Line]) -> None:
    saved = _last_save(recipe, lines)
    lines[:] = _after(recipe, saved)
    lines[0].relaunch = Relaunch(Cause.PREEMPTED, saved)
    for line in lines:
        line.metrics["learning_rate"] = 2e-4 * recipe.rate(line.step - saved)


def _from_scratch(recipe: Recipe, lines: list[Line]) -> None:
    lines[:] = _after(recipe, 0)
    lines[0].relaunch = Relaunch(Cause.PREEMPTED, None)


def _reward_collapse(recipe: Recipe, lines: list[Line]) -> None:
    rng, ramp = recipe.rng, log_uniform(recipe.rng, 1, len(lines) / 4)
    floor = recipe.reward_start * rng.random()
    for index, line in enumerate(lines):
        fall = (recipe.reward(line.step) - floor) * min(1, index / ramp)
        line.metrics["reward"] -= fall * (500 if recipe.objective == "ppo" else 1)


def _gradient_explosion(recipe: Recipe, lines: list[Line]) -> None:
    height, ramp = log_uniform(recipe.rng, 100, 1e4), log_uniform(recipe.rng, 1, len(lines) / 3)
    for index, line in enumerate(lines):
        line.metrics["grad_norm"] *= height ** min(1, index / ramp)


def _memory_leak(recipe: Recipe, lines: list[Line]) -> None:
    leaked = recipe.rng.uniform(15, 38)
    for index, line in enumerate(lines):
        line.metrics["memory"] += leaked * index / len(lines)
        line.metrics["memory_percent"] = 100 * line.metrics["memory"] / GPU_GIB


def _time_limit(recipe: Recipe, lines: list[Line]) -> None:
    """The job ends before its first save."""
    del lines[int(recipe.save_every // recipe.every * recipe.rng.uniform(0.5, 0.9)) :]
    left = 0.0
    for line in reversed(lines):
        line.time_left, left = left, left + line.pause + line.seconds


def _has_learned(recipe: Recipe) -> bool:
    """A fresh model's loss is at least twice what this one's is a fifth of the way in."""
    fresh = recipe.curve(3 * recipe.every)
    return recipe.has_falling_loss and fresh > 2 * recipe.curve(recipe.total // 5)


FAULTS = (
    Fault("collapse", Kind.LOSS_SCALE_COLLAPSE, _collapse, lambda r: r.shows_scale),
    Fault(
        "collapse, not printed",
        Kind.LOSS_SCALE_COLLAPSE,
        _silent_collapse,
        lambda r: r.fp16 and not r.shows_scale and r.schedule in ("cosine", "linear"),
    ),
    Fault("NaN", Kind.NAN, _nan),
    Fault("NaN shown as 0.0", Kind.NAN, _hidden_nan),
    Fault("spike", Kind.LOSS_SPIKE, _spike, _falling_loss),
    Fault("divergence", Kind.DIVERGENCE, _divergence, _falling_loss),
    Fault(
        "overfitting",
        Kind.EVAL_REGRESSION,
        _overfit,
        lambda r: _falling_loss(r) and r.total >= 10 * r.eval_every,
    ),
    Fault("slowdown", Kind.SLOWDOWN, _slow),
    Fault("hang", Kind.STALL, _hang, at_once=True),
    Fault(
        "hang, a line every 2 s or less",
        Kind.STALL,
        _hang,
        lambda r: r.every * r.step_seconds <= 2,
        at_once=True,
    ),
    Fault("crash", Kind.CRASH, _crash, at_once=True),
    Fault("saves stop", Kind.CHECKPOINT_OVERDUE, _saves_stop),
    Fault("cut checkpoint", Kind.CHECKPOINT_CORRUPT, _cut_save),
    Fault("disk fills", Kind.DISK_LOW, _disk_fills),
    Fault("NaN weights, not logged", Kind.NAN, _nan_weights),
    Fault("one huge reading in RL", Kind.LOSS_SPIKE, _huge_spike, lambda r: r.is_reinforcement),
    Fault(
        "divergence in the last two readings",
        Kind.DIVERGENCE,
        _late_divergence,
        _falling_loss,
        ends_the_log=True,
    ),
    Fault(
        "loss at chance",
        Kind.NOT_LEARNING,
        _at_chance,
        lambda r: r.has_falling_loss and r.total >= 1000,
        from_the_start=True,
    ),
    Fault("rate always 0", Kind.NOT_LEARNING, _zero_rate, _falling_loss, from_the_start=True),
    Fault(
        "rewards never vary",
        Kind.NOT_LEARNING,
        _equal_rewards,
        lambda r: r.objective == "grpo",
        from_the_start=True,
    ),
    Fault("dies at one step", Kind.RESTART_LOOP, _dies_at_one_step),
    Fault("dies while loading", Kind.RESTART_LOOP, _dies_while_loading),
    Fault("resume loses the weights", Kind.RESUME_REGRESSION, _weights_lost, _has_learned),
    Fault(
        "resume loses the schedule",
        Kind.RESUME_REGRESSION,
        _schedule_lost,
        lambda r: r.warmup > 4 * r.every and r.schedule != "steps" and not r.rounds_rate,
    ),
    Fault("requeued from scratch", Kind.RESUME_REGRESSION, _from_scratch),
    Fault("reward collapse", Kind.REWARD_COLLAPSE, _reward_collapse, lambda r: r.is_reinforcement),
    Fault("gradient explosion", Kind.GRADIENT_EXPLOSION, _gradient_explosion),
    Fault("memory leak", Kind.MEMORY_LEAK, _memory_leak, lambda r: r.memory == "steady"),
    Fault(
        "time limit before a save",
        Kind.TIME_LIMIT_AHEAD,
        _time_limit,
        lambda r: r.save_every >= max(50, 8 * r.every),
        from_the_start=True,
    ),
)
