"""The Hugging Face Trainer's `trainer_state.json`, and a `log_history` saved on its own."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import structs

from monitor.formats.errors import Unreadable
from monitor.formats.names import FirstEvaluation, step_key_among
from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.settings_keys import config_from
from monitor.formats.table.rows import Row, batches, with_aliases
from monitor.model.config import RunConfig
from monitor.model.events import Configured, Event, Finish, Progress, Saved
from monitor.model.values import COMMON_METRICS, EPOCH, LOSS

_CHECKPOINT_STEP = re.compile(r"checkpoint-(\d{1,15})[/\\]?$")


def is_state(document: Mapping[object, object]) -> bool:
    return "log_history" in _plain_keys(document)


def state_events(name: str, document: Mapping[object, object]) -> list[Event]:
    state = _plain_keys(document)
    history = state.pop("log_history") or []
    if not isinstance(history, list):
        raise Unreadable(f"{name}: log_history is not a list")
    rows, closing = _read_history(history)
    settings = {key: value for key, value in state.items() if not isinstance(value, dict | list)}
    config = _config(settings, rows)
    events = [Configured(config, settings), *_batches(rows)]

    best = state.get("best_model_checkpoint")
    if isinstance(best, str) and (numbered := _CHECKPOINT_STEP.search(best)):
        events.append(Saved(best, int(numbered[1]), line=f"best_model_checkpoint: {best}"))
    if step := parse_count(state.get("global_step")):
        line = f"global_step: {step}"
        events.append(Progress(step, config.max_steps, line=line))
        # A run that was resumed with more steps keeps its first ending in the history.
        if closing and (closing.step or step) < step:
            closing = None
        if config.max_steps and step >= config.max_steps:
            closing = closing or Finish(step, line=line)
    return [*events, closing] if closing else events


def history_events(history: Iterable[object]) -> list[Event]:
    rows, closing = _read_history(history)
    return [*_batches(rows), closing] if closing else _batches(rows)


def _batches(rows: list[Row]) -> list[Event]:
    return with_aliases(batches(rows), {name: None for row in rows for name in row.metrics})


def _read_history(history: Iterable[object]) -> tuple[list[Row], Finish | None]:
    """The Trainer's closing summary is a finish only if no training follows it."""
    rows, closing, evaluation = [], None, FirstEvaluation()
    for entry in history:
        if not isinstance(entry, dict):
            continue
        numbers = {
            _plain_key(key): number
            for key, value in entry.items()
            if (number := parse_number(value)) is not None
        }
        step_key = "step" if "step" in numbers else step_key_among(tuple(numbers)) or ""
        step = parse_count(numbers.pop(step_key, None))
        if "train_runtime" in numbers and LOSS not in numbers:
            closing = Finish(step, line=str(numbers)[:400])
        elif numbers.keys() - {EPOCH}:
            metrics = evaluation.named(numbers)
            closing = None if LOSS in metrics else closing
            rows.append(Row(metrics, step))
    return rows, closing


def _config(settings: Mapping[str, object], rows: list[Row]) -> RunConfig:
    config = config_from(settings)
    # The file gives the intervals but not the strategies, so the history has to bear them out.
    logged = [row.counter for row in rows if LOSS in row.metrics and (row.counter or 0) > 1][-3:]
    interval = config.logging_steps
    if interval and logged and all(step and step % interval for step in logged):
        return structs.replace(config, logging_steps=None)
    return config


@lru_cache(maxsize=4096)
def _plain_key(key: object) -> str:
    """The Trainer's own keys as it spells them; a user's keep their letter case."""
    plain = str(key).strip().lower().replace(" ", "_")
    return plain if plain in (*COMMON_METRICS, "step", "train_runtime") else str(key)


def _plain_keys(document: Mapping[object, object]) -> dict[str, object]:
    return {str(key).strip().lower().replace(" ", "_"): value for key, value in document.items()}
