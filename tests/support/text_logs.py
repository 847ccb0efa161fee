"""Reading a log written inside a test."""

from itertools import pairwise

from msgspec import structs

from monitor.formats.text import TextParser
from monitor.model.clues import Clue
from monitor.model.events import Batch, Progress, Unit
from monitor.model.files import FileKind
from monitor.model.signals import Record
from monitor.tracking.state import TrackerState
from monitor.tracking.tracker import Tracker


def settled(events):
    """The events in a form that does not depend on the cuts: one row a batch, no provisional."""
    return [
        each
        for event in events
        if not getattr(event, "provisional", False)
        for each in (_rows(event) if isinstance(event, Batch) else [_plain(event)])
    ]


def _plain(event):
    if not isinstance(event, Progress):
        return event
    return structs.replace(event, line="", at=None, elapsed=None if event.logged else event.elapsed)


def _rows(batch):
    for row in range(len(batch)):
        one = structs.replace(batch.part(row, row + 1), lines=[batch.lines[row]])
        if one.unit is Unit.LOGGING_INTERVAL and one.counters:
            yield Progress(one.counters[0], one.size, one.elapsed[0])
            yield structs.replace(one, counters=None, size=None, elapsed=None)
            yield Progress(one.counters[0], one.size, logged=True)
        else:
            yield one


def read(text, patterns=(), cuts=(), restore=False):
    data = text if isinstance(text, bytes) else text.encode()
    parser, events = TextParser(patterns), []
    for start, end in pairwise([0, *sorted(cuts), len(data)]):
        events += parser.feed(data[start:end])
        if restore:
            parser = TextParser(patterns, parser.dump())
    events += parser.flush()
    assert not parser.report().skipped
    return settled(event for event in events if not isinstance(event, Clue))


def report_on(text):
    parser = TextParser()
    parser.feed(text.encode())
    parser.flush()
    return parser.report()


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def metrics(events):
    return [{name: values[0] for name, values in b.metrics.items()} for b in of_type(events, Batch)]


def tracked(events):
    """The run that tracking makes of the events, and its records as they stand corrected."""
    tracker, records = Tracker(TrackerState("run")), []
    tracker.join(1, FileKind.LOG, "")
    for update in tracker.feed(1, events, 0.0, live=False):
        records += [_record(rows, n) for rows in update.rows for n in range(len(rows.steps))]
        for correction in update.corrections:
            records = list(map(correction.edit, records))
    return tracker.state, records


def _record(rows, row):
    values = {name: column[row] for name, column in rows.metrics.items()}
    offset = rows.offsets and rows.offsets[row]
    step, template = rows.steps[row], rows.template
    return Record(values, step, rows.attempt, 1, rows.fidelity, offset=offset, template=template)


def series(events, name="loss"):
    return [(each.step, each.metrics[name]) for each in tracked(events)[1] if name in each.metrics]


def attempt(events):
    return tracked(events)[0].attempt


def steps(events):
    return [event.counter for event in of_type(events, Progress)]


def bar(count, total, label="", postfix="", seconds=None):
    minutes, seconds = divmod(count if seconds is None else seconds, 60)
    hours, minutes = divmod(minutes, 60)
    clock = (f"{hours}:" if hours else "") + f"{minutes:02}:{seconds:02}"
    rate = "00:10,  1.00it/s" if count else "?, ?it/s"
    return (
        f"\r{label and label + ': '}{100 * count // total:3}%|{'█' * (10 * count // total):10}|"
        f" {count}/{total} [{clock}<{rate}{postfix and ', ' + postfix}]"
    )


WIPE = "\r" + " " * 60 + "\r"


def trainer_log(total=40, every=10, stop=None, start=0, quote=""):
    text = bar(0, total)
    for step in range(start + 1, (stop or total) + 1):
        text += bar(step, total)
        if step % every == 0:
            values = {"loss": 1 / step, "learning_rate": 1e-4, "epoch": step / total}
            fields = ", ".join(f"'{key}': {quote}{value}{quote}" for key, value in values.items())
            text += f"{WIPE}{{{fields}}}\n{bar(step, total)}"
    return text


def megatron_line(step, loss="2.500000E+00", skipped=0, prefix=""):
    return (
        f"{prefix} [2026-03-01 10:{step // 60:02}:{step % 60:02}.250000]"
        f" iteration {step:8}/    1000"
        f" | consumed samples: {step * 8:12} | elapsed time per iteration (ms): 812.5 |"
        f" learning rate: 1.500000E-04 |{loss and f' lm loss: {loss} |'} loss scale: 4096.0 |"
        f" number of skipped iterations: {skipped:3} | number of nan iterations:   0 |\n"
    )


def traceback(error, prefix="", frame="main"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/job/train.py", line 7, in {frame}',
        "    loss = model(batch)",
        error,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)
