"""Scans a made-up log as `trainmon scan` would, and compares the run with the right answers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.loops.generator import MadeLog
from tests.support.scanning import runs_of

WARNINGS = frozenset({"no_steps", "steps_unknown", "no_loss", "loss_guessed"})


class Mark(NamedTuple):
    faults: list[str]
    warned: bool
    """A note on the run says that it may have been misread."""


def mark(log: MadeLog, folder: Path) -> Mark:
    runs = runs_of(folder, {log.name: log.text})
    if len(runs) != 1:
        return Mark([f"{len(runs)} runs"], warned=False)
    warned = any(note["code"] in WARNINGS for note in runs[0]["notes"])
    return Mark(list(_faults(log, runs[0])), warned)


def _faults(log: MadeLog, run: Mapping[str, Any]) -> Iterator[str]:
    losses, wanted = _values(run["loss"]), _spelled(log.losses)
    count = run["metrics"].get("loss", {}).get("count", 0)
    if losses != wanted or count != len(wanted):
        yield f"loss: {count} values, {_difference(losses, wanted)}"
    elif log.steps is not None:
        steps = list(run["loss"]) if isinstance(run["loss"], dict) else [None] * count
        for found, step in zip(steps, log.steps, strict=True):
            if found is None or abs(found - step) > log.step_leeway:
                yield f"step: {found} for {step}"
                break
    optional = set(_spelled(log.eval_batch_losses)) - set(_spelled(log.eval_losses))
    evaluations = [value for value in _values(run["eval_loss"]) if value not in optional]
    wanted = _spelled(log.eval_losses)
    if optional:  # Batches may repeat a summary's value, as NaN does.
        evaluations, wanted = list(dict.fromkeys(evaluations)), list(dict.fromkeys(wanted))
    if evaluations != wanted:
        yield f"eval_loss: {len(evaluations)} values, {_difference(evaluations, wanted)}"
    kinds = {alert["kind"] for alert in run["alerts"]}
    if ("nan" in kinds) != log.has_nan or "crash" in kinds:
        yield f"alerts: {sorted(kinds)}"
    if run["attempt"] != 1:
        yield f"attempts: {run['attempt']}"
    if log.is_cut_short and run["state"] == "finished":
        yield "finished early"


def _values(series: Mapping[int, Any] | Sequence[Any]) -> list[str]:
    return _spelled(list(series.values()) if isinstance(series, Mapping) else series)


def _spelled(values: Sequence[Any]) -> list[str]:
    """As text, so that NaN equals NaN."""
    return [f"{float(value):.6g}" for value in values]


def _difference(found: list[str], wanted: list[str]) -> str:
    pairs = enumerate(zip([*found, "nothing"], [*wanted, "nothing"], strict=False))
    first = next((f"; number {n + 1} is {a}, not {b}" for n, (a, b) in pairs if a != b), "")
    return f"wanted {len(wanted)}{first}"
