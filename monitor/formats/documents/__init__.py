"""Files that are rewritten whole, and so read whole: configs and `trainer_state.json`."""

from itertools import zip_longest

from monitor.formats.documents.syntax import MAX_CONFIG_CHARS, load
from monitor.formats.documents.trainer_state import history_events, is_state, state_events
from monitor.formats.encoding import decode
from monitor.formats.errors import Unreadable
from monitor.formats.records import is_measurement
from monitor.formats.settings_keys import training_config
from monitor.model.events import Configured, Event

MAX_DOCUMENT_BYTES = 64 * 2**20
# A value takes far more memory than its text, so size alone bounds too little.
_MOST_OF = (("objects", "{[", 1_000_000), ("values", ",", 5_000_000), ("lines", "\n", 5_000_000))


def parse_document(name: str, data: bytes) -> list[Event]:
    """Raises HalfWritten or Unreadable. A document that is not about training gives no events."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise Unreadable(f"{name}: larger than the {MAX_DOCUMENT_BYTES >> 20} MiB limit")
    text = decode(data)
    for what, marks, most in _MOST_OF:
        if sum(map(text.count, marks)) > most:
            raise Unreadable(f"{name}: past the limit of {most:,} {what}")
    document = load(name, text)
    if isinstance(document, list):
        return history_events(document) if any(map(is_measurement, document)) else []
    if not isinstance(document, dict):
        return []
    if is_state(document):
        return state_events(name, document)
    if entries := _as_entries(document):
        return history_events(entries)
    if len(text) > MAX_CONFIG_CHARS:
        raise Unreadable(f"{name}: larger than the {MAX_CONFIG_CHARS >> 20} MiB limit for a config")
    config = training_config(document)
    return [] if config is None else [Configured(config, document)]


def _as_entries(document: dict[object, object]) -> list[dict[object, object]]:
    """Keras's `History`, and those like it, keep a list for each metric."""
    columns = {key: value for key, value in document.items() if isinstance(value, list)}
    rows = zip_longest(*columns.values()) if len(columns) == len(document) else ()
    entries = [dict(zip(columns, row, strict=True)) for row in rows]
    return entries if entries and is_measurement(entries[0]) else []
