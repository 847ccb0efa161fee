"""Numbers, steps and log lines as alerts spell them."""

from monitor.model.signals import Record, Skip, Tick
from monitor.model.values import number_text

_MAX_LINE_CHARS = 400

number = number_text


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g} s"
    if seconds < 300:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def at_step(step: int | None, word: str = "at") -> str:
    """A phrase to append, such as ` since step 120`; nothing in a log with no steps."""
    return "" if step is None else f" {word} step {step}"


def clip(line: str) -> str:
    line = line.strip()
    return line if len(line) <= _MAX_LINE_CHARS else line[: _MAX_LINE_CHARS - 1] + "…"


def quote(signal: Record | Tick | Skip) -> str:
    """The line that said so, or one made from the values where the file has no lines."""
    if signal.line:
        return clip(signal.line)
    if isinstance(signal, Record):
        text = ", ".join(f"{name} {number(value)}" for name, value in signal.metrics.items())
    elif isinstance(signal, Tick):
        text = f"{signal.steps} step(s) in {duration(signal.seconds)}"
    else:
        text = f"{signal.count} step(s) skipped"
        if signal.scale_after is not None:
            text += f", loss scale now {number(signal.scale_after)}"
    return clip(text if signal.step is None else f"step {signal.step}: {text}")


def evidence(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(line for line in lines if line))
