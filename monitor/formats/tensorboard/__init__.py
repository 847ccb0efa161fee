"""TensorBoard event files, read as they grow."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import compress, count, groupby, pairwise
from math import floor
from operator import ne, or_

from msgspec import Struct, field

from monitor.formats import lightning
from monitor.formats.names import common_names
from monitor.formats.parser import ParseReport
from monitor.formats.records import aliases_among
from monitor.formats.rows import Row, batch_of, batches, report_on, with_aliases
from monitor.formats.settings_keys import config_from
from monitor.formats.tensorboard import messages
from monitor.formats.tensorboard.framing import MAX_RECORD_BYTES, Framing
from monitor.formats.tensorboard.messages import Logged
from monitor.formats.tensorboard.tags import is_copy, meaning_of
from monitor.model.events import Configured, Event, Finish, Launch, Renaming, Retraction, Unit
from monitor.model.files import Note
from monitor.model.values import COMMON_METRICS, EPOCH, LOSS, dump_state, load_state

_TRAINER_TOTALS = ("train/train_", "train/total_flos")
_LIGHTNING_FOLDER = re.compile(r"(?:^|/)version_\d+/[^/]*$")
_KERAS_VALIDATION = re.compile(r"evaluation_\w+_vs_iterations")


class _State(Struct, omit_defaults=True):
    framing: Framing = field(default_factory=Framing)
    unit: Unit | None = None
    """The first scalar settles it."""
    by_trainer: bool = False
    keras_validation: bool = False
    has_runtime: bool = False
    """The Trainer has logged its run time, so its `train_loss` is a closing average."""
    holders: dict[str, str] = {}
    """For each standard name such as `loss` or `reward`, the key that gives it."""
    step: int | None = None
    """Where the loss stands, or the furthest tag in a file with no loss."""
    has_steps: bool = False
    """Some scalar has had a step above 0."""
    first_loss: float | None = None
    is_stepless: bool = False
    """The loss was given no step, and so says 0 each time."""
    hparams: str = ""
    """The record in which `add_hparams` names the final results that it logs at step 0."""
    has_samples: bool = False
    malformed: int = 0


class EventFileParser:
    def __init__(self, name: str, saved: str = "") -> None:
        self._name = name
        self._state = load_state(saved, _State) if saved else _State()
        self._events: list[Event] = []
        self._rows: list[Row] = []

    def feed(self, data: bytes) -> list[Event]:
        logged = messages.read_values(self._state.framing.payloads(data))
        if self._state.unit is not None:  # Until then, even a copy may show who wrote the file.
            logged = _without_copies(logged)
        for starts in _alike_steps(logged):
            self._read_steps(logged, starts)
        self._emit()
        events, self._events = self._events, []
        return events

    def flush(self) -> list[Event]:
        return []

    def dump(self) -> str:
        return dump_state(self._state)

    def report(self) -> ParseReport:
        state = self._state
        damaged = state.framing.damaged + state.malformed
        skipped = {
            "damaged record": damaged,
            f"record over {MAX_RECORD_BYTES >> 10} KiB": state.framing.oversized,
        }
        notes = []
        if damaged:
            text = "The event file is damaged in places; the sound records round them were read."
            notes.append(Note("event_file_damaged", text))
        if state.has_samples and state.step is None:
            text = "DeepSpeed's event file counts samples, so its readings have no steps."
            notes.append(Note("event_file_counts_samples", text, "Watch the console log too."))
        skipped = {why: records for why, records in skipped.items() if records}
        return report_on("tensorboard", self._names(), skipped=skipped, notes=notes)

    def recent_lines(self) -> list[str]:
        return []

    def _names(self) -> tuple[str, ...]:
        return common_names(tuple(self._state.holders.values()))

    def _emit(self, *events: Event) -> None:
        made = batches(self._rows, self._state.unit or Unit.STEP)
        self._events += with_aliases([*made, *events], self._names())
        self._rows.clear()

    def _read_steps(self, logged: Logged, starts: range) -> None:
        """Once a step gives one plain row for each tag, the like steps after it are columns."""
        width = starts.step
        for start in starts:
            known = len(self._rows)
            for at, step, tag, value in zip(
                *(each[start : start + width] for each in logged), strict=True
            ):
                if isinstance(value, str):
                    self._read_text(tag, value, step, at or None)
                else:
                    self._read_scalar(tag.decode(errors="replace"), value, step, at or None)
            rows = [row for row in self._rows[known:] if row.counter]
            names = dict.fromkeys(name for row in rows for name in row.metrics)
            if start < starts[-1] and len(names) == width and any(row.leads for row in rows):
                del self._rows[known:]
                firsts = slice(start, starts.stop, width)
                metrics = {
                    name: logged.values[place : starts.stop : width]
                    for place, name in enumerate(names, start)
                }
                steps, times = logged.steps[firsts], logged.times[firsts]
                self._emit(batch_of(metrics, steps, times=times, unit=self._state.unit))
                self._state.step = steps[-1]
                return

    def _read_text(self, tag: bytes, text: str, step: int, at: float | None) -> None:
        if tag == messages.MALFORMED:
            self._state.malformed += 1
        elif tag == messages.RESTART:
            self._emit(Launch(step or None, at=at, line=f"restart at step {step}"))
            self._state.step = self._state.first_loss = None
        elif tag == messages.HPARAMS:
            self._state.hparams = text
        else:
            with suppress(ValueError, RecursionError):  # Other programs put free text here.
                if isinstance(settings := json.loads(text), dict):
                    self._state.by_trainer = "logging_steps" in settings
                    self._emit(Configured(config_from(settings), settings, at=at))

    def _read_scalar(self, tag: str, value: float, step: int, at: float | None) -> None:
        state = self._state
        if state.unit is None:
            self._recognise_writer(tag, step)
        state.has_runtime |= tag == "train/train_runtime"
        if state.has_runtime and tag.startswith(_TRAINER_TOTALS):
            if tag == "train/train_loss":
                self._emit(Finish(step, at=at, line=f"{tag}={value:g}"))
            return
        file = "validation/events" if state.keras_validation else self._name
        if is_copy(tag) or (not step and tag in state.hparams):
            return
        key, axis = meaning_of(tag, file, state.by_trainer)
        if axis == "epochs":
            metrics = {self._name_for(key, step): value, EPOCH: float(step)}
            self._rows.append(Row(metrics, None, at, step))
        elif axis == "steps":
            self._rows.append(self._row_at_step(key, value, step, at))
        elif state.step is None:
            state.has_samples = True
            self._rows.append(Row({self._name_for(key, step): value}, None, at))

    def _recognise_writer(self, tag: str, step: int) -> None:
        state = self._state
        alike = lightning.is_lightning_key(tag) and lightning.could_log_first_at(step)
        by_lightning = not state.by_trainer and (alike or _LIGHTNING_FOLDER.search(self._name))
        state.unit = Unit.STEP_FROM_ZERO if by_lightning else Unit.STEP
        state.keras_validation = _KERAS_VALIDATION.fullmatch(tag) is not None

    def _row_at_step(self, key: str, value: float, step: int, at: float | None) -> Row:
        state = self._state
        if state.has_samples and state.step is None:
            state.holders = {}  # The same values by step take over the common names.
        name = self._name_for(key, step)
        is_loss = state.holders.get(LOSS) == key
        if step:
            state.hparams, state.has_steps = "", True
        elif is_loss and not state.step:
            self._note_loss_at_zero(name, value, at)
        if state.is_stepless and not (is_loss and step):
            return Row({name: value}, None, at)
        state.is_stepless = False
        if not is_loss and step < (state.step or 0):
            return Row({name: value}, None, at, leads=False)  # It counts epochs, most likely.
        has_one_counter = state.by_trainer or state.unit is Unit.STEP_FROM_ZERO
        if leads := is_loss or has_one_counter or LOSS not in state.holders:
            state.step = step
        return Row({name: value}, step, at, leads=leads)

    def _note_loss_at_zero(self, name: str, loss: float, at: float | None) -> None:
        state = self._state
        if state.first_loss is None:
            state.first_loss = loss
        elif not state.is_stepless:
            state.is_stepless = True
            if not state.has_steps:
                self._emit(Retraction(0))
                self._rows.append(Row({name: state.first_loss}, None, at))

    def _name_for(self, key: str, step: int) -> str:
        """A better key takes a standard name over, as a total does from a part that came first."""
        state = self._state
        holders = _holders_among((*state.holders.values(), key))
        if holders != state.holders:
            lost = {name: old for name, old in state.holders.items() if holders.get(name) != old}
            if not lost or step >= (state.step or 0):
                self._emit(*([Renaming(0, lost)] if lost else []))
                state.holders = dict(holders)
                state.first_loss = None if LOSS in lost else state.first_loss
        (name,) = common_names((key,))
        if name not in COMMON_METRICS or state.holders.get(name) == key:
            return name
        return key if key != name else f"{key}_other"


@lru_cache(maxsize=8192)
def _holders_among(keys: tuple[str, ...]) -> dict[str, str]:
    keys = tuple(dict.fromkeys(keys))
    names = common_names(keys)
    own = {name: key for name, key in zip(names, keys, strict=True) if name in COMMON_METRICS}
    return own | aliases_among(names)


def _without_copies(logged: Logged) -> Logged:
    copies = {tag for tag in set(logged.tags) if is_copy(tag.decode(errors="replace"))}
    kept = [tag not in copies for tag in logged.tags] if copies else None
    return Logged._make(list(compress(column, kept)) for column in logged) if kept else logged


def _alike_steps(logged: Logged) -> Iterator[range]:
    """Where each step's values start, in runs of rising steps that have the same tags."""
    times, steps, tags, _ = logged
    seconds = list(map(floor, times))
    changes = map(or_, map(ne, steps, steps[1:]), map(ne, seconds, seconds[1:]))
    starts = [0, *compress(count(1), changes), len(steps)] if steps else []
    # A step that does not rise gets its own start as a key, and so stands alone.
    keys = [
        tags[start:stop] if start and steps[start - 1] < steps[start] and times[start] else start
        for start, stop in pairwise(starts)
    ]
    done = 0
    for _, alike in groupby(keys):
        first, done = done, done + len(list(alike))
        yield range(starts[first], starts[done], starts[first + 1] - starts[first])
