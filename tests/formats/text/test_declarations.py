"""Every sample in `monitor/formats/text/declared/` gives what its declaration expects."""

import pytest
from msgspec import structs

from monitor.formats.text import TextParser
from monitor.formats.text.declarations import cued_by, declarations
from monitor.formats.text.line import split_line
from monitor.formats.text.masking import masked
from monitor.formats.text.messages import find_message
from monitor.model import events
from monitor.model.clues import Clue
from tests.support.text_logs import read, report_on, traceback

SAMPLES = [
    pytest.param(declared, sample, id=sample[:50])
    for declared in declarations()
    for sample in ([declared.sample] if isinstance(declared.sample, str) else declared.sample)
]
BEFORE = {"failed": traceback("ValueError: bad"), "training": "step 1 loss 2.5\n"}
EVENTS = {
    "launch": events.Launch,
    "finish": events.Finish,
    "stopping": events.Stopping,
    "failure": events.Failure,
    "save": events.Saved,
    "deletion": events.Saved,
    "saving": events.Saved | events.Activity,
    "saved": events.Saved | events.Activity,
    "evaluating": events.Activity,
    "overflow": events.Overflow,
    "rescale": events.Overflow,
    "settings": events.Configured,
    "clue": Clue,
}


def facts(event):
    fields = structs.asdict(event)
    if isinstance(event, events.Configured):
        return structs.asdict(event.config)
    if not isinstance(event, events.Batch):
        return fields
    columns = {"counter": event.counters, "step_seconds": event.step_seconds, **event.metrics}
    return fields | {name: column and column[0] for name, column in columns.items()}


@pytest.mark.parametrize(("declared", "sample"), SAMPLES)
def test_a_sample_gives_what_is_expected(declared, sample):
    before = BEFORE.get(declared.when, "")
    is_a_reading = declared.template or "loss is nan" in declared.flags
    kind = events.Batch if is_a_reading else EVENTS.get(declared.means)
    reader = (lambda text: TextParser().feed(text.encode())) if kind is Clue else read
    found = [each for each in reader(f"{before}{sample}\n") if isinstance(each, kind or object)]
    if kind is None:
        assert found == []
        return
    declares = {"cause": declared.cause, "sign": declared.sign}
    expected = declared.expect | {name: value for name, value in declares.items() if value}
    assert {name: facts(found[-bool(before)])[name] for name in expected} == expected
    assert not declared.format or declared.format in report_on(sample + "\n").formats


@pytest.mark.parametrize(("declared", "sample"), SAMPLES)
def test_no_other_format_claims_a_sample(declared, sample):
    line = split_line(sample.partition("\n")[0])
    message, mask = find_message(line), masked(line.body)[0]
    if declared.means == "clue":
        text = line.inner.strip()
        assert next(each for each in cued_by(text, clues=True) if each.find_all(text)) is declared
        return
    if not declared.template:
        assert message[0] is declared
        return
    assert message is None or "has reading" in message[0].flags
    rivals = (other for other in cued_by(mask, templates=True) if other.format != declared.format)
    assert [other.template for other in rivals if other.fields_in(mask) is not None] == []
