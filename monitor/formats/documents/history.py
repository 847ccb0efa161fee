"""Readings that were saved whole: the Trainer's `trainer_state.json`, or any history."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import zip_longest

from msgspec import structs

from monitor.formats.errors import Unreadable
from monitor.formats.names import common_names, is_evaluation, loss_kind
from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.records import SPLIT_KEYS, counter_among, flattened, is_measurement, is_score
from monitor.formats.rows import Row, batches, with_aliases
from monitor.formats.settings_keys import config_from
from monitor.model.config import RunConfig
from monitor.model.events import Configured, Event, Finish, Progress, Saved
from monitor.model.values import COMMON_METRICS, EPOCH, EVAL_LOSS, LOSS

_SAMPLE = 200
_CHECKPOINT_STEP = re.compile(r"checkpoint-(\d{1,15})[/\\]?$")


def history_events(name: str, document: object) -> list[Event]:
    """Empty if the document is no history, and has none under one of its keys."""
    entries = _entries(document)
    if isinstance(document, dict):
        state = {_in_lower_case(key): value for key, value in document.items()}
        if "log_history" in state:
            return _state_events(name, state)
        inner = (each for each in map(_entries, document.values()) if len(each) > 1)
        entries = next(filter(_has_results, (entries, *inner)), [])
    rows, finish = _read_history(entries)
    return [*_batches(rows), finish] if finish else _batches(rows)


def _entries(value: object) -> list[object]:
    """A history has a record for each step or, as Keras keeps it, a list for each metric."""
    if isinstance(value, dict) and all(str(key).isdigit() for key in value):
        value = list(value.values())
    elif isinstance(value, dict):
        flat = flattened(value)
        columns = {key: column for key, column in flat.items() if isinstance(column, list)}
        rows = zip_longest(*columns.values()) if 2 * len(columns) > len(flat) else ()
        value = [dict(zip(columns, row, strict=True)) for row in rows]
    return value if isinstance(value, list) and any(map(is_measurement, value[:_SAMPLE])) else []


def _has_results(entries: list[object]) -> bool:
    """A config's stages and schedules are lists too, but they hold no loss and no score."""
    records = (flattened(entry) for entry in entries[:_SAMPLE] if isinstance(entry, dict))
    numeric = (key for each in records for key in each if parse_number(each[key]) is not None)
    return any(loss_kind(key) or is_score(key) for key in numeric)


def _state_events(name: str, state: dict[str, object]) -> list[Event]:
    history = state.pop("log_history") or []
    if not isinstance(history, list):
        raise Unreadable(f"{name}: log_history is not a list")
    rows, finish = _read_history(history)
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
        if finish and (finish.step or step) < step:
            finish = None
        if config.max_steps and step >= config.max_steps:
            finish = finish or Finish(step, line=line)
    return [*events, finish] if finish else events


def _batches(rows: list[Row]) -> list[Event]:
    return with_aliases(batches(rows), {name: None for row in rows for name in row.metrics})


def _read_history(history: Iterable[object]) -> tuple[list[Row], Finish | None]:
    """The Trainer's closing summary is a finish only if no training follows it."""
    rows, finish = [], None
    for entry in history:
        fields = flattened(entry).items() if isinstance(entry, dict) else ()
        numbers = {
            _plain_key(key): number
            for key, value in fields
            if (number := parse_number(value)) is not None
        }
        step = parse_count(numbers.pop(counter_among(tuple(numbers)) or "", None))
        if "train_runtime" in numbers and LOSS not in numbers:
            finish = Finish(step, line=str(numbers)[:400])
        elif numbers.keys() - {EPOCH}:
            finish = None if LOSS in numbers else finish
            is_evaluated = any(
                key in SPLIT_KEYS and is_evaluation(str(value)) for key, value in fields
            )
            rows.append(Row(numbers, step, leads=not is_evaluated))
    names = _names_for(dict.fromkeys(tuple(row.metrics) for row in rows))
    for row in rows:
        row.metrics = {names.get(key, key): value for key, value in row.metrics.items()}
        row.epoch = parse_count(row.metrics.get(EPOCH)) if row.counter is None else None
        if not row.leads:
            row.make_evaluation()
    return rows, finish


def _names_for(kinds: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """A key has one name throughout, as a table's column has. `kinds` are the keys of entries."""
    keys: dict[str, None] = {}
    has_evaluation = False
    for kind in kinds:
        # Of evaluation sets that are logged in turn, the first gives `eval_loss`.
        later = [key for key in kind if has_evaluation and loss_kind(key) == EVAL_LOSS]
        keys |= {key: None for key in kind if key == EVAL_LOSS or key not in later}
        has_evaluation |= EVAL_LOSS in map(loss_kind, kind)
    return dict(zip(keys, common_names(tuple(keys)), strict=True))


def _config(settings: Mapping[str, object], rows: list[Row]) -> RunConfig:
    config = config_from(settings)
    # The file gives the intervals but not the strategies, so the history has to bear them out.
    logged = [row.counter for row in rows if LOSS in row.metrics and (row.counter or 0) > 1][-3:]
    interval = config.logging_steps
    if interval and logged and all(step and step % interval for step in logged):
        return structs.replace(config, logging_steps=None)
    return config


@lru_cache(maxsize=4096)
def _plain_key(key: str) -> str:
    """The Trainer's own keys as it spells them; a user's keep their letter case."""
    plain = _in_lower_case(key)
    return plain if plain in (*COMMON_METRICS, "step", "train_runtime") else key


def _in_lower_case(key: object) -> str:
    return str(key).strip().lower().replace(" ", "_")
