"""Files that are rewritten whole, and so read whole: configs and `trainer_state.json`."""

from monitor.formats.documents.history import history_events
from monitor.formats.documents.syntax import MAX_CONFIG_CHARS, load
from monitor.formats.encoding import decode
from monitor.formats.errors import Unreadable
from monitor.formats.settings_keys import training_config
from monitor.model.events import Configured, Event

MAX_DOCUMENT_BYTES = 64 * 2**20
# A value takes far more memory than its text, so size alone bounds too little.
_LIMITS = (("objects", "{[", 1_000_000), ("values", ",", 5_000_000), ("lines", "\n", 5_000_000))


def parse_document(name: str, data: bytes) -> list[Event]:
    """Raises HalfWritten or Unreadable. A document that is not about training gives no events."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise Unreadable(f"{name}: larger than the {MAX_DOCUMENT_BYTES >> 20} MiB limit")
    text = decode(data)
    for what, marks, most in _LIMITS:
        if sum(map(text.count, marks)) > most:
            raise Unreadable(f"{name}: past the limit of {most:,} {what}")
    return events_in(name, load(name, text)[0], len(text))


def events_in(name: str, document: object, size: int) -> list[Event]:
    if (events := history_events(name, document)) or not isinstance(document, dict):
        return events
    if size > MAX_CONFIG_CHARS:
        raise Unreadable(f"{name}: larger than the {MAX_CONFIG_CHARS >> 20} MiB limit for a config")
    config = training_config(document)
    return [] if config is None else [Configured(config, document)]
