"""Takes off what a web page, a chat or a word processor put round a document."""

import re

_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\0": None})
_TABLE_START = re.compile(r"\|(?: *+\d*+ *+\|)? ?")
_TABLE_RULE = re.compile(r"[-:| ]*")
_LINE_NUMBER = re.compile(r"^ *(\d+)(?:[ \t]|$)", re.MULTILINE)
_FENCED = re.compile(r"^(?:```|~~~)[\w ]*\n(.*?)(?:^(?:```|~~~)|\Z)", re.MULTILINE | re.DOTALL)
_MAX_TITLE_CHARS = 1000
_SAMPLE_LINES = 20


def unwrap(text: str) -> str:
    """The text without table bars, line numbers or a Markdown fence, and with `\\n` line ends."""
    if not text.isascii() or "\0" in text:
        text = text.translate(_INVISIBLE)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    opening = text[:_MAX_TITLE_CHARS]
    if ("```" in opening or "~~~" in opening) and (fenced := _FENCED.search(text)):
        text = fenced[1]
    sample = [line for line in text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    if 2 * sum(line.startswith("|") for line in sample) > len(sample):
        return "\n".join(map(_without_bars, text.split("\n")))
    numbers = [int(found[1][:9]) for line in sample if (found := _LINE_NUMBER.match(line))]
    if len(numbers) > 2 and numbers == list(range(1, len(sample) + 1)):
        return _LINE_NUMBER.sub("", text)
    return text


def _without_bars(line: str) -> str:
    if not line.startswith("|"):
        return line
    if _TABLE_RULE.fullmatch(line):
        return ""
    return _TABLE_START.sub("", line.rstrip(" |"), count=1)
