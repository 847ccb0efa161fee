"""A log's first line. Where launches append to one file, each of them prints it again."""

import re

from msgspec import Struct

from monitor.formats.text.line import EVIDENCE_CHARS, Line
from monitor.formats.text.log import Log

_OPENING_LINES = 20
_FIXED_WORDS = re.compile(r"[^\d(]{0,80}(?!\w)")
_TWO_WORDS = re.compile(r"\w{3}\W+\w{3}")
# Loops print these with each epoch, and data loaders warn from each worker that they start.
_MAY_RECUR = re.compile(r"(?i)(?<!_)epoch\b|warn|^\W*start\w* (?:train|e?val|test)\w*\W*$")
_IN_THE_LOOP = re.compile(r"(?i)\b(?:step|batch|iter(?:ation)?|episode|round)(?: number)?[ :]+\d")


class Banner(Struct, omit_defaults=True):
    words: str = ""
    """How the line begins, up to its first word with a digit."""
    lines_seen: int = 0

    @property
    def is_sought(self) -> bool:
        return not self.words and self.lines_seen < _OPENING_LINES

    def read(self, line: Line, log: Log) -> None:
        found = _FIXED_WORDS.match(line.body)
        words = found[0] if found else ""
        if words and words == self.words:
            log.hint_at_launch(line)
        elif self.is_sought:
            start = line.body[:EVIDENCE_CHARS]
            self.lines_seen += _OPENING_LINES if _IN_THE_LOOP.search(start) else 1
            is_telling = _TWO_WORDS.search(words) and not (line.indented or "%|" in line.body)
            may_recur = _MAY_RECUR.search(start) or "WARN" in line.text
            if is_telling and self.is_sought and not (may_recur or log.moves or log.failed):
                self.words = words
