"""TensorBoard event files, read as they grow."""

import json
import math
import re

from msgspec import Struct, field

from monitor.formats import lightning
from monitor.formats.parser import ParseReport
from monitor.formats.settings_keys import config_from
from monitor.formats.tensorboard.framing import MAX_RECORD_BYTES, Framing
from monitor.formats.tensorboard.messages import Message, read_event
from monitor.formats.tensorboard.series import Scalar, Series
from monitor.formats.tensorboard.tags import meaning_of
from monitor.model.events import Configured, Event, Finish, Launch
from monitor.model.files import Note
from monitor.model.values import MAX_STEP, dump_state, load_state

_TRAINER_ARGUMENTS = "args/text_summary"
_TRAINER_RUNTIME = "train/train_runtime"
"""It opens the closing summary, but a Trainer that counts tokens logs it with every loss too."""
_TRAINER_AVERAGE = "train/train_loss"
_LIGHTNING_FOLDER = re.compile(r"(?:^|/)version_\d+/[^/]*$")
_KERAS_VALIDATION = re.compile(r"evaluation_\w+_vs_iterations")


class _State(Struct, omit_defaults=True):
    framing: Framing = field(default_factory=Framing)
    series: Series = field(default_factory=Series)
    by_trainer: bool = False
    step_lag: int | None = None
    """Settled by the first scalar."""
    keras_validation: bool = False
    timed_step: int | None = None
    has_steps: bool = False
    has_samples: bool = False
    malformed: int = 0


class EventFileParser:
    def __init__(self, name: str, saved: str = "") -> None:
        self._name = name
        self._state = load_state(saved, _State) if saved else _State()

    def feed(self, data: bytes) -> list[Event]:
        events: list[Event] = []
        for payload in self._state.framing.payloads(data):
            try:
                message = read_event(payload)
            except ValueError:
                self._state.malformed += 1
            else:
                events += self._events(message)
        return events

    def flush(self) -> list[Event]:
        return self._state.series.release()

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
        if state.has_samples and not state.has_steps:
            text = "DeepSpeed's event file counts samples, so its readings have no steps."
            notes.append(Note("event_file_counts_samples", text, "Watch the console log too."))
        return ParseReport(["tensorboard"], {why: n for why, n in skipped.items() if n}, notes)

    def recent_lines(self) -> list[str]:
        return []

    def _events(self, message: Message) -> list[Event]:
        at = message.wall_time if message.wall_time and math.isfinite(message.wall_time) else None
        step = message.step if message.step < MAX_STEP else None
        events: list[Event] = []
        if message.restart:
            events += self._state.series.release()
            events.append(Launch(step or None, at=at, line=f"restart at step {step}"))
            self._state.series.restart()
        for tag, value in message.values:
            if not isinstance(value, str):
                events += self._scalar(tag, value, step, at)
            elif tag == _TRAINER_ARGUMENTS:
                events += self._arguments(value, at)
        return events

    def _arguments(self, text: str, at: float | None) -> list[Event]:
        try:
            settings = json.loads(text)
        except (ValueError, RecursionError):
            return []  # Other programs use this tag for free text.
        if not isinstance(settings, dict):
            return []
        self._state.by_trainer = "logging_steps" in settings
        return [Configured(config_from(settings), at=at)]

    def _scalar(self, tag: str, value: float, step: int | None, at: float | None) -> list[Event]:
        state = self._state
        if state.step_lag is None:
            alike = lightning.is_lightning_key(tag) and lightning.could_log_first_at(step or 0)
            by_lightning = alike or _LIGHTNING_FOLDER.search(self._name)
            state.step_lag = lightning.STEP_LAG if by_lightning and not state.by_trainer else 0
            state.keras_validation = _KERAS_VALIDATION.fullmatch(tag) is not None
        if tag == _TRAINER_RUNTIME:
            state.timed_step = step
        if step is not None and step == state.timed_step:
            if tag == _TRAINER_AVERAGE:
                return [*state.series.release(), Finish(step, at=at, line=f"{tag}={value:g}")]
            if tag.startswith(("train/train_", "train/total_flos", "train/epoch")):
                return []  # The closing averages are no readings.
        name = "validation/events" if state.keras_validation else self._name
        meaning = meaning_of(tag, name, by_trainer=state.by_trainer)
        if meaning is None:
            return []
        scalar = Scalar(meaning.key, value, None, at)
        if meaning.axis == "epochs":
            scalar.epoch = step
        elif meaning.axis == "samples":
            state.has_samples = True
            if state.has_steps:
                return []
        elif step is not None:
            if state.has_samples and not state.has_steps:
                state.series = Series()  # The same values by step take over their names.
            state.has_steps = True
            scalar.step = step + state.step_lag
        return state.series.add(scalar)
