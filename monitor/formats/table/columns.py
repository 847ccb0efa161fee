"""What a table's header says that its columns hold."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePath

from msgspec import Struct

from monitor.formats.lightning import could_log_first_at, counts_own_batches, is_lightning_key
from monitor.formats.names import (
    common_name,
    common_names,
    in_english,
    is_evaluation,
    is_step_key,
    is_training,
    words_of,
)
from monitor.formats.numbers import parse_number
from monitor.formats.records import (
    EVALUATION_NAMES,
    SPLIT_KEYS,
    counter_among,
    is_metric,
    names_measurements,
)
from monitor.formats.table.cells import split_row
from monitor.model.events import Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_MAX_NAME_CHARS = 200
_DELIMITERS = ",;\t|"
# `loss: 0.5` and `step 10` are parts of a log line, but `mAP_0.5:0.95` is a name.
_HOLDS_VALUE = re.compile(
    r"(?<!\d)[:=]\s*[-+'\"]?(?:[\d.]|nan|inf)|^(?i:step|epoch|iter\w*) \d|\s-?\d+\.\d+$|[{}]"
)
_ONE_WORD = re.compile(r"[\w/@.()-]+")
_WANDB_BAND = re.compile(r"__(?:MIN|MAX)$", re.IGNORECASE)
_EXPORTED_TAG = re.compile(r"tag-(.+)")
_CLOCKS = frozenset({"wall time", "walltime", "timestamp", "time stamp", "datetime", "date"})
_STOPWATCHES = frozenset({"runtime", "elapsed", "elapsed time", "elapsed seconds", "elapsed s"})
_KEY_COLUMNS = frozenset({"tag", "key", "metric", "name", "metric name"})


class Columns(Struct, omit_defaults=True):
    """Columns are given by their place in the row."""

    delimiter: str
    width: int
    metrics: dict[int, str]
    step: int | None = None
    clock: int | None = None
    stopwatch: int | None = None
    split: int | None = None
    """Says whether the row is of training or of evaluation."""
    key: int | None = None
    """In a long table, names the metric that the row's one value is of."""
    other_runs: list[str] = []
    """A W&B export may set several runs side by side; only the first is read."""
    surely_lightning: bool = False
    """A column has a name that only Lightning gives."""
    maybe_lightning: bool = False
    """The file is named as Lightning's is, and has a `step` and an epoch."""

    def unit(self, first_step: int, *, has_gaps: bool) -> Unit:
        """Lightning first logs one short of its interval, and leaves cells empty."""
        if self.surely_lightning:
            from_zero = self.maybe_lightning or could_log_first_at(first_step)
        else:
            is_typical = first_step % 5 == 4 or (first_step == 0 and has_gaps)
            from_zero = self.maybe_lightning and is_typical
        if from_zero:
            return Unit.STEP_FROM_ZERO
        return Unit.STEP_OR_BATCH if EPOCH in self.metrics.values() else Unit.STEP


def is_named_as_table(file_name: str) -> bool:
    return file_name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def find_columns(line: str, file_name: str, *, strict: bool = False) -> Columns | None:
    """None unless the line is the header of a table of measurements.

    `strict` is for a file that is otherwise a log, whose lines often have commas and metrics.
    """
    delimiter = max(_DELIMITERS, key=line.count)
    cells = split_row(unicodedata.normalize("NFKC", line), delimiter) or []
    if sum(map(bool, cells)) < 2 or not all(map(_is_name, cells)):
        return None
    if strict and (delimiter not in ",;" or not all(map(_ONE_WORD.fullmatch, cells))):
        return None
    names, other_runs = _first_run(cells)
    columns = Columns(delimiter, len(cells), {}, other_runs=other_runs)
    plain = {" ".join(words_of(name)): place for place, name in names.items()}
    counter = counter_among(tuple(names.values()))
    columns.step = next((place for place, name in names.items() if name == counter), None)
    columns.clock, columns.stopwatch, columns.split = (
        next((place for name, place in plain.items() if name in known), None)
        for known in (_CLOCKS, _STOPWATCHES, SPLIT_KEYS)
    )
    if (counter or EPOCH in plain) and "value" in plain:
        return _with_one_value(columns, plain, file_name)
    if not names_measurements(tuple(names.values())):
        return None
    others = (columns.step, columns.clock, columns.stopwatch, columns.split)
    names = {
        place: name
        for place, name in names.items()
        if not (place in others or is_step_key(name) or counts_own_batches(name))
    }
    columns.metrics = dict(zip(names, common_names(tuple(names.values())), strict=True))
    if _holds_evaluations(file_name, names.values()):
        columns.metrics = {
            at: EVAL_LOSS if name == LOSS else name for at, name in columns.metrics.items()
        }
    if columns.step is not None and cells[columns.step].lower() == "step":
        columns.surely_lightning = any(map(is_lightning_key, names.values()))
        columns.maybe_lightning = (
            PurePath(file_name).name.lower().startswith("metrics")
            and EPOCH in columns.metrics.values()
        )
    return columns


def _holds_evaluations(file_name: str, names: Iterable[str]) -> bool:
    """`val_log.csv` lies beside `train_log.csv`, and calls its loss the same."""
    stem = PurePath(file_name).stem
    names_a_split = any(is_evaluation(name) or is_training(name) for name in names)
    return not (EVALUATION_NAMES.isdisjoint(words_of(stem)) or is_training(stem) or names_a_split)


def _is_name(cell: str) -> bool:
    return (
        len(cell) <= _MAX_NAME_CHARS
        and parse_number(cell) is None
        and not _HOLDS_VALUE.search(cell.rpartition(" - ")[2])
    )


def _first_run(cells: list[str]) -> tuple[dict[int, str], list[str]]:
    """W&B heads a chart's columns `run - metric`, each with a `__MIN` and a `__MAX` twin."""
    parts = {
        place: cell.rpartition(" - ")
        for place, cell in enumerate(cells)
        if cell and not _WANDB_BAND.search(cell)
    }
    runs = list(dict.fromkeys(run for run, _, _ in parts.values() if run))
    names = {
        place: _in_usual_words(name)
        for place, (run, _, name) in parts.items()
        if not run or run == runs[0]
    }
    return names, runs[1:]


def _in_usual_words(name: str) -> str:
    """`LOSS` and `Pérdida` are the loss too. Any name that means nothing to us stays as it is."""
    spellings = (name, name.lower(), in_english(name).strip())
    return next((each for each in spellings if common_name(each) or is_step_key(each)), name)


def _with_one_value(columns: Columns, plain: dict[str, int], file_name: str) -> Columns | None:
    """A long table names the metric in each row; TensorBoard's download, in the file's name."""
    columns.key = next((place for name, place in plain.items() if name in _KEY_COLUMNS), None)
    stem = PurePath(file_name).stem
    tag = found[1] if (found := _EXPORTED_TAG.search(stem)) else stem
    if columns.key is None and columns.clock is None and not is_metric(tag):
        return None
    columns.metrics = {plain["value"]: common_names((tag,))[0]}
    if columns.step is None:
        columns.metrics[plain[EPOCH]] = EPOCH
    return columns
