"""Numbers, steps and log lines as alerts spell them."""

from monitor.detectors.columns import Row, Tick
from monitor.model.signals import Skip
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


def sentence(text: str) -> str:
    """Ends with one mark, though the text may end in a log's own words."""
    text = text.rstrip(" .,:;")
    return text if text.endswith(("?", "!", "…")) else f"{text}."


def clip(line: str, limit: int = _MAX_LINE_CHARS) -> str:
    line = line.strip()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def quote(shown: Row | Tick | Skip) -> str:
    """The line that said so, or one made from the values where the file has no lines."""
    if line := shown.line:
        return clip(line)
    if isinstance(shown, Row):
        columns = shown.rows.metrics.items()
        text = ", ".join(f"{name} {number(column[shown.index])}" for name, column in columns)
    elif isinstance(shown, Tick):
        text = f"{shown.steps} step(s) in {duration(shown.seconds)}"
    else:
        text = f"{shown.count} step(s) skipped"
        if shown.scale_after is not None:
            text += f", loss scale now {number(shown.scale_after)}"
    return clip(text if shown.step is None else f"step {shown.step}: {text}")
