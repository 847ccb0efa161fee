"""TensorBoard event files, read as they grow."""

import json
import re
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct, field, structs

from monitor.formats import lightning
from monitor.formats.names import common_names, sureness
from monitor.formats.parser import ParseReport
from monitor.formats.settings_keys import config_from
from monitor.formats.table.rows import Row, aliases_among, batches, report_on, with_aliases
from monitor.formats.tensorboard.framing import MAX_RECORD_BYTES, Framing
from monitor.formats.tensorboard.messages import MALFORMED, RESTART, read_values
from monitor.formats.tensorboard.tags import meaning_of
from monitor.model.events import Configured, Event, Finish, Launch, Renaming, Retraction, Unit
from monitor.model.files import Note
from monitor.model.values import COMMON_METRICS, EPOCH, LOSS, dump_state, load_state

_TRAINER_ARGUMENTS = "args/text_summary"
_TRAINER_TOTALS = ("train/train_", "train/total_flos")
_MAX_NOTABLE = 64
_HPARAMS = "_hparams_/experiment"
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
    """For each common name such as `loss`, the key that has it."""
    notable: list[str] = []
    """The metrics that have, or might stand for, a standard name such as `reward`."""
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
        self._side_names: dict[str, str] = {}
        """The names of tags that only ever join the row of their step, which most do."""

    def feed(self, data: bytes) -> list[Event]:
        row, second = Row({}), 0.0
        for at, step, tag, value in read_values(self._state.framing.payloads(data)):
            name = self._side_names.get(tag)
            if isinstance(value, str):
                self._read_text(tag, value, step, at)
            elif name and step == row.counter and name not in row.metrics and (at or 0) < second:
                row.metrics[name] = value
                continue
            else:
                self._read_scalar(tag, value, step, at)
            row = self._rows[-1] if step and self._rows else Row({})
            second = (row.at or 0) // 1 + 1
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
        skipped = {why: count for why, count in skipped.items() if count}
        return structs.replace(
            report_on("tensorboard", state.notable), skipped=skipped, notes=notes
        )

    def recent_lines(self) -> list[str]:
        return []

    def _emit(self, *events: Event) -> None:
        made = batches(self._rows, self._state.unit or Unit.STEP)
        self._events += [*with_aliases(made, self._state.notable), *events]
        self._rows.clear()

    def _read_text(self, tag: str, text: str, step: int, at: float | None) -> None:
        self._side_names.clear()
        if tag == MALFORMED:
            self._state.malformed += 1
        elif tag == RESTART:
            self._emit(Launch(step or None, at=at, line=f"restart at step {step}"))
            self._state.step = self._state.first_loss = None
        elif tag == _HPARAMS:
            self._state.hparams = text
        elif tag == _TRAINER_ARGUMENTS:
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
        meaning = meaning_of(tag, file, state.by_trainer)
        if meaning is None or (not step and tag in state.hparams):
            return
        key, axis = meaning
        if axis == "epochs":
            metrics = {self._name_for(key, step): value, EPOCH: float(step)}
            self._rows.append(Row(metrics, None, at, step))
        elif axis == "steps":
            self._rows.append(row := self._row_at_step(key, value, step, at))
            if step and LOSS not in row.metrics and not tag.startswith(_TRAINER_TOTALS):
                (self._side_names[tag],) = row.metrics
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
        if step:
            state.hparams, state.has_steps = "", True
        elif name == LOSS and not state.step:
            self._note_loss_at_zero(value, at)
        if state.is_stepless and not (name == LOSS and step):
            return Row({name: value}, None, at)
        state.is_stepless = False
        if name != LOSS and step < (state.step or 0):
            return Row({name: value}, None, at, leads=False)  # It counts epochs, most likely.
        has_one_counter = state.by_trainer or state.unit is Unit.STEP_FROM_ZERO
        if leads := name == LOSS or has_one_counter or LOSS not in state.holders:
            state.step = step
        return Row({name: value}, step, at, leads=leads)

    def _note_loss_at_zero(self, loss: float, at: float | None) -> None:
        state = self._state
        if state.first_loss is None:
            state.first_loss = loss
        elif not state.is_stepless:
            state.is_stepless = True
            if not state.has_steps:
                self._emit(Retraction(0))
                self._rows.append(Row({LOSS: state.first_loss}, None, at))

    def _note(self, name: str) -> None:
        """An alias that a better metric takes over is folded back into the one that had it."""
        notable = self._state.notable
        if len(notable) < _MAX_NOTABLE or name in COMMON_METRICS:
            before, after = aliases_among(tuple(notable)), aliases_among((*notable, name))
            lost = {alias: old for alias, old in before.items() if after.get(alias) != old}
            self._emit(*([Renaming(0, lost)] if lost else []))
            notable.append(name)

    def _name_for(self, key: str, step: int) -> str:
        """A better key takes a common name over, as a total does from a part that came first."""
        state = self._state
        (name,) = common_names((key,))
        if name not in state.notable and (name in COMMON_METRICS or _may_be_alias(name)):
            self._note(name)
        if name == key and name not in COMMON_METRICS:
            return key
        holder = state.holders.setdefault(name, key)
        if holder == key:
            return name
        if step < (state.step or 0) or common_names((holder, key))[1] != name:
            return key if key != name else f"{key}_other"
        self._emit(Renaming(0, {name: holder}))
        state.first_loss = None
        self._side_names.clear()
        state.holders[name] = key
        return name


@lru_cache(maxsize=8192)
def _may_be_alias(name: str) -> bool:
    return bool(sureness(name) or aliases_among((name,)))
