"""Settings printed below a heading as an indented tree: YAML, JSON or OpenMMLab's Python.

It only looks on and takes no line, since nothing marks where such a dump ends.
"""

import re

from msgspec import field

from monitor.formats.settings_keys import training_config
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import parse_mapping
from monitor.formats.text.readers.settings import WORTH_KEEPING

_HEADING = re.compile(
    r"(?i)(?<![\w/.-])(?:config(?:uration)?s?|params|hyper-?parameters|arguments|args|settings)"
    r"(?::(?: ?\{)?|:? [*=-]{3,}+)$"
)
_OF_SOMETHING_ELSE = re.compile(r"(?i)\b(?:model|generat\w+|lora|peft|optional|eval\w*) \w+\W*$")
_ROW = re.compile(r"""(?:- )?['"]?([A-Za-z_][\w./-]{0,100}+)['"]?(?: *+[:=]| \.{2,}+) *+(.*)""")
_PUNCTUATION = re.compile(r"""[-\[\](){}'"#\d]|dict\(""")
_OPENS_SECTION = ("", "{", "[", "dict(")
_MAX_STRAY_LINES = 3
_MAX_LINES = 3000
_MAX_ROWS = 300
_MAX_DEPTH = 8
_ROW_CHARS = 300


class Outlines(Format):
    name = "settings outline"
    cues = ("config", "params:", "parameters", "arguments:", "args:", "settings")

    lines_left: int = 0
    strays: int = 0
    began_at_move: int = 0
    sections: list[tuple[int, str]] = field(default_factory=list)
    """The indentation and name of each one that is open."""
    rows: dict[str, str] = field(default_factory=dict)

    def read(self, line: Line, log: Log) -> bool:
        if self.lines_left:
            self.lines_left -= 1
            self._read_row(line)
            training = log.moves > self.began_at_move or "%|" in line.body
            ruled_off = bool(self.rows) and line.body.startswith(("*****", "====="))
            if training or ruled_off or self.strays > _MAX_STRAY_LINES or not self.lines_left:
                self._end(log)
        if not self.lines_left and _is_heading(line.body[-100:]) and (log.failed or not log.step):
            self.lines_left, self.strays, self.began_at_move = _MAX_LINES, 0, log.moves
            log.listen(self.name, True)
        return False

    def close(self, log: Log) -> None:
        if self.rows and (config := training_config(self.rows)):
            log.configure(Line("", "", ""), config)

    def _end(self, log: Log) -> None:
        self.close(log)
        self.lines_left, self.sections, self.rows = 0, [], {}
        log.listen(self.name, False)

    def _read_row(self, line: Line) -> None:
        indent = len(line.inner) - len(line.inner.lstrip())
        row = _ROW.match(line.body[:_ROW_CHARS])
        if not row:
            self.strays += bool(line.body) and not (indent or _PUNCTUATION.match(line.body))
            return
        self.strays, key, value = 0, row[1], row[2].partition(" #")[0]
        self.sections = [section for section in self.sections if section[0] < indent]
        path = "".join(f"{name}/" for _, name in self.sections)
        values = parse_mapping(f"{key}={value}") if "=" in row[0] else {key: value}
        if value in _OPENS_SECTION:
            self.sections = [*self.sections, (indent, key)][:_MAX_DEPTH]
            return
        for name, item in values.items():
            if WORTH_KEEPING.search(name.lower()) and len(self.rows) < _MAX_ROWS:
                self.rows.setdefault(path + name, str(item))


def _is_heading(text: str) -> bool:
    return bool(_HEADING.search(text)) and not _OF_SOMETHING_ELSE.search(text)
