"""A dict of metrics that a pretty-printer or a terminal has spread over several lines."""

import re

from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_MEASURED_LOSS = re.compile(r"""['"](?:train_|eval_)?loss['"]: ?['"]?(?:-?\d++\.\d|nan|NaN)""")
_COUNTER = re.compile(r"""['"](?:epoch|step|global_step)['"]:""")
_MAX_CHARS = 2000


class Folded(Format):
    name = "dict over several lines"
    cues = ("{",)

    text: str = ""

    def read(self, line: Line, log: Log) -> bool:
        opens = line.inner == "{" or line.inner.startswith("{'")
        if not (opens or self.text):
            return False
        text = line.body if opens else self.text + line.body[:_MAX_CHARS]
        is_open = text.count("{") > text.count("}")
        self.text = text if is_open and len(text) < _MAX_CHARS else ""
        log.listen(self.name, bool(self.text))
        if opens or is_open or not (_MEASURED_LOSS.search(text) and _COUNTER.search(text)):
            return False
        log.rest = text
        return True
