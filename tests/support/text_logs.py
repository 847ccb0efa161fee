"""Reading a log written inside a test."""

from monitor.formats.text import TextParser
from monitor.model.events import Progress, Reading


def settled(events):
    return [event for event in events if not getattr(event, "provisional", False)]


def read(text, patterns=()):
    parser = TextParser(patterns)
    data = text if isinstance(text, bytes) else text.encode()
    events = settled(parser.feed(data) + parser.flush())
    assert not parser.report().skipped
    return events


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def series(events, name="loss"):
    readings = of_type(events, Reading)
    return [
        (reading.step, reading.metrics[name]) for reading in readings if name in reading.metrics
    ]


def steps(events):
    return [event.step for event in of_type(events, Progress)]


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
