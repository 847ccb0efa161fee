"""Each fault changes the lines of a healthy run from its onset on."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.simulation.healthy import Line, Recipe, log_uniform
from monitor.model.alerts import Kind

Strike = Callable[[Recipe, list[Line]], None]


def _falling_loss(recipe: Recipe) -> bool:
    return recipe.objective not in ("grpo", "gan")


@dataclass(frozen=True)
class Fault:
    name: str
    kind: Kind
    strike: Strike
    suits: Callable[[Recipe], bool] = lambda recipe: True
    at_once: bool = False
    """It strikes after the last healthy line, with no new line to wait for."""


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
    lines[0].pause = 86_400


def _crash(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].error, lines[0].pause = True, 86_400


def _saves_stop(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.saved = False


def _cut_save(recipe: Recipe, lines: list[Line]) -> None:
    lines[0].saved = lines[0].cut_save = True


def _disk_fills(recipe: Recipe, lines: list[Line]) -> None:
    for line in lines:
        line.free_bytes = 10**8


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
)
