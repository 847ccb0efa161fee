"""Samples and source code that a job prints. They can quote anything, errors and losses too."""

import re

from monitor.formats.text.blocks.block import Block
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_OPENS = re.compile(r"(?:inputs|labels|(?:chosen|rejected)_(?:inputs|labels)):$")
_TURN_OPENS = re.compile(r"<\|im_start\|>(?:user|system)$")
_CLOSES = re.compile(
    r"(?:<\|(?:im_end|eot_id|endoftext|end_of_text|end)\|>|</s>|<eos>|<end_of_turn>)$"
)
_REAL_OUTPUT = re.compile(r"\w{1,12}_ids:|.{0,200}?%\||\{'loss'|\[(?:INFO|WARNING)\|")
# A config has a key `labels:` too, and a loop may print its tensors under such a heading.
_NO_SAMPLE = re.compile(r"\s|- |\[|tensor\(|array\(")
_SOURCE_OPENS = re.compile(r"import (?:os|sys|torch)$")
_SOURCE_IS_OVER = re.compile(
    r"(?i)={20}|traceback \(|slurmstepd|srun: |killed$|(?:step|iter|epoch)[: ]++\[?\d"
    r"|.{0,200}?\d%\||[^#]{0,100}?loss['\"]?[:=]? ?\d++\.\d{3}"
)
_MAX_LINES = 200
_MAX_SOURCE_LINES = 5000


class Samples(Block):
    lines_left: int = 0
    until_ids: bool = False
    """A whole conversation, which goes on past the end of a turn."""
    source: bool = False

    @property
    def is_open(self) -> bool:
        return self.lines_left > 0

    def opens(self, line: Line) -> bool:
        return _opens_a_sample(line.body) or bool(_SOURCE_OPENS.match(line.inner))

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if self.lines_left:
            over = _SOURCE_IS_OVER.match(line.inner) if self.source else _REAL_OUTPUT.match(body)
            is_first = not self.source and self.lines_left == _MAX_LINES
            if over or line.at is not None or (is_first and _NO_SAMPLE.match(line.inner)):
                self.lines_left = 0
                return False
            closes = not self.until_ids and _CLOSES.search(body[-40:])
            self.lines_left = 0 if closes else self.lines_left - 1
        elif _opens_a_sample(body):
            self.until_ids, self.source = body.endswith("inputs:"), False
            self.lines_left = _MAX_LINES
        elif not log.moves:
            self.until_ids = self.source = True
            self.lines_left = _MAX_SOURCE_LINES
        else:
            return False
        return True


def _opens_a_sample(body: str) -> bool:
    return bool(_OPENS.match(body) or _TURN_OPENS.search(body[-40:]))
