"""A config or state file gives events, or a refusal of one line that names it."""

from fuzz import samples
from fuzz.findings import check_steps
from monitor.formats import HalfWritten, Unreadable, parse_document
from monitor.model.values import dump_state
from tests.support.parsing import values

IS_TEXT = True


def seeds():
    return [document.encode() for document in samples.DOCUMENTS]


def check(data):
    refusal = None
    try:
        events = parse_document("settings", data)
    except (HalfWritten, Unreadable) as error:
        events, refusal = [], str(error)
    assert refusal is None or (refusal.startswith("settings: ") and "\n" not in refusal), refusal
    check_steps(events)
    dump_state(values(events))
