"""Training samples that a job prints. They can quote anything, errors and losses included."""

import re

from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_OPENS = re.compile(r"(?:inputs|labels|(?:chosen|rejected)_(?:inputs|labels)):$")
_TURN_OPENS = re.compile(r"<\|im_start\|>(?:user|system)$")
_CLOSES = re.compile(
    r"(?:<\|(?:im_end|eot_id|endoftext|end_of_text|end)\|>|</s>|<eos>|<end_of_turn>)$"
)
_REAL_OUTPUT = re.compile(r"\w{1,12}_ids:|.{0,200}?%\||\{'loss'|\[(?:INFO|WARNING)\|")
_MAX_LINES = 200


class Samples(Format):
    name = "printed samples"
    cues = ("inputs:", "labels:", "<|im_start|>")

    lines_left: int = 0
    until_ids: bool = False
    """A whole conversation, which goes on past the end of a turn."""

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if self.lines_left:
            if line.at is not None or _REAL_OUTPUT.match(body):
                self._stay(log, 0)
                return False
            closes = not self.until_ids and _CLOSES.search(body[-40:])
            self._stay(log, 0 if closes else self.lines_left - 1)
        elif _OPENS.match(body) or _TURN_OPENS.search(body[-40:]):
            self.until_ids = body.endswith("inputs:")
            self._stay(log, _MAX_LINES)
        else:
            return False
        return True

    def _stay(self, log: Log, lines: int) -> None:
        self.lines_left = lines
        log.listen(self.name, lines > 0)
