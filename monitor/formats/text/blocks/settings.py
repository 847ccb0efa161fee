"""Settings that a job prints as it starts. No number in them is a reading."""

import re

from msgspec import field

from monitor.formats.settings_keys import config_from, training_config
from monitor.formats.text.blocks.block import Block
from monitor.formats.text.blocks.mappings import parse_mapping
from monitor.formats.text.line import NO_LINE, Line
from monitor.formats.text.log import Log
from monitor.formats.text.template import lists_settings
from monitor.model.secrets import mask

_OPENS = re.compile(r"(?:Arguments|Args|(?:[A-Z]{3}|Reward|Train\w*)Config)\($")
_CLOSES = re.compile(r"\)$|-+ end of arguments")
_ARGUMENT = re.compile(r"(\w{1,100})(?:=(.*?),?| \.{2,} ?(.*?)(?:\.*(?:default|updated))?)$")
_ONE_LINE = re.compile(r"\b(?:Namespace|\w{0,40}(?:Arguments|Args|Config))\(\w{1,100}=|\{['\"]")
_MAX_STRAY_ARGUMENTS = 40

_HEADING = re.compile(
    r"(?i)(?<![\w/.-])(?:config(?:uration)?s?|params|(?:hyper-?)?parameters|arguments|args|settings)"
    r"(?::(?: ?\{)?|:? [*=-]{3,}+)$|\.ya?ml:$"
)
_OF_SOMETHING_ELSE = re.compile(
    r"(?i)(?:\b(?:model|generat\w+|lora|peft|optional|eval\w*|end of)|--) \w+\W*$"
)
_BRANCH = re.compile(r"""(?:- )?['"]?([A-Za-z_][\w./-]{0,100}+)['"]?(?: *+[:=]| \.{2,}+) *+(.*)""")
_PUNCTUATION = re.compile(r"""[-\[\](){}'"#\d]|dict\(""")
_LISTED_NUMBER = re.compile(r"(?:- )++-?[\d.e-]++$")
_MEASURED = re.compile(r"(?i)\d\.\d|\bnan\b")
_OPENS_SECTION = ("", "{", "[", "dict(")
_MAX_STRAY_LINES = 3
_MAX_LINES = 3000
_MAX_DEPTH = 8

_MAX_ROWS = 2000
_ROW_CHARS = 500


def _keep(rows: list[str], key: str, value: object) -> None:
    """The rows wait in the saved state, where no secret may stand."""
    if len(rows) < _MAX_ROWS:
        rows.append(mask(f"{key}={value}"))


def _settings(rows: list[str]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for row in rows:
        key, _, value = row.partition("=")
        settings.setdefault(key, value)
    return settings


class Arguments(Block):
    """`TrainingArguments(`, Megatron's dotted list, or all of them on one line."""

    rows: list[str] | None = None
    strays: int = 0

    @property
    def is_open(self) -> bool:
        return self.rows is not None

    def opens(self, line: Line) -> bool:
        if found := _ONE_LINE.search(line.body, 0, 200):
            return found[0].startswith("Namespace(") or lists_settings(line.body)
        return self._opens_list(line)

    def _opens_list(self, line: Line) -> bool:
        opens_call = line.body.endswith("(") and _OPENS.search(line.body[-200:])
        return bool(opens_call) or "-- arguments --" in line.text

    def read(self, line: Line, log: Log) -> bool:
        opens_list = self._opens_list(line)
        if self.rows is not None and not opens_list:
            return self._read_row(self.rows, line, log)
        if log.is_idle and (opens_list or "Namespace(" in line.body[:200]):
            log.launch(line)
        if opens_list:
            self.rows, self.strays = self.rows or [], 0
        else:
            settings = parse_mapping(line.body)
            log.configure(line, config_from(settings), settings)
        return True

    def close(self, log: Log, line: Line = NO_LINE) -> None:
        if self.rows:
            log.configure(line, config_from(settings := _settings(self.rows)), settings)

    def _read_row(self, rows: list[str], line: Line, log: Log) -> bool:
        found = _ARGUMENT.match(line.body[:_ROW_CHARS])
        self.strays = 0 if found else self.strays + 1
        closes = bool(_CLOSES.match(line.body)) or "end of arguments" in line.text
        if found:
            value = found[2] or found[3] or ""
            closes = value.endswith(")") and "(" not in value and not line.indented
            _keep(rows, found[1], value.removesuffix(")") if closes else value)
        if closes or self.strays > _MAX_STRAY_ARGUMENTS:
            self.close(log, line)
            self.rows = None
        return closes or found is not None


class Outline(Block):
    """An indented tree below a heading: YAML, JSON or OpenMMLab's Python.

    Nothing marks where such a dump ends. So the lines of its sections are kept from the other
    readers only until a line of another kind comes, or a key comes again, as a logged metric's
    does. After that, only the numbers of a list are.
    """

    lines_left: int = 0
    strays: int = 0
    tree_start: int | None = None
    """Where in `rows` the tree below the last heading begins. None once that tree may be over."""
    began_at_move: int = 0
    sections: list[tuple[int, str]] = field(default_factory=list)
    """The indentation and name of each one that is open."""
    rows: list[str] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.lines_left > 0

    def opens(self, line: Line) -> bool:
        text = line.body[-100:]
        is_heading = text[-1] in ":{*=-" and _HEADING.search(text)
        return bool(is_heading) and not _OF_SOMETHING_ELSE.search(text)

    def read(self, line: Line, log: Log) -> bool:
        if self.lines_left:
            self.lines_left -= 1
            training = log.moves > self.began_at_move or "%|" in line.body
            ruled_off = bool(self.rows) and line.body.startswith(("*****", "====="))
            if not training:
                self._read_row(line)
            if training or ruled_off or self.strays > _MAX_STRAY_LINES or not self.lines_left:
                self.close(log)
                self.lines_left, self.sections, self.rows = 0, [], []
        is_heading = self.opens(line)
        if is_heading and not self.lines_left:
            self.lines_left, self.strays, self.began_at_move = _MAX_LINES, 0, log.moves
        if is_heading and not line.indented:
            self.tree_start = len(self.rows)
        elif line.stamp:
            self.tree_start = None
        is_in_tree = self.tree_start is not None
        return bool(self.sections and (is_in_tree or _LISTED_NUMBER.match(line.body)))

    def close(self, log: Log) -> None:
        if self.rows and (config := training_config(settings := _settings(self.rows))):
            log.configure(NO_LINE, config, settings)

    def _tree_has(self, key: str) -> bool:
        tree = () if self.tree_start is None else self.rows[self.tree_start :]
        return any(row.startswith(f"{key}=") for row in tree)

    def _read_row(self, line: Line) -> None:
        indent = len(line.inner) - len(line.inner.lstrip())
        row = _BRANCH.match(line.body[:_ROW_CHARS])
        if not row:
            if not _PUNCTUATION.match(line.body):
                self.strays, self.tree_start = self.strays + (not indent), None
            return
        self.strays, key, value = 0, row[1], row[2].partition(" #")[0]
        self.sections = [section for section in self.sections if section[0] < indent]
        if value in _OPENS_SECTION:
            self.sections = [*self.sections, (indent, key)][:_MAX_DEPTH]
            return
        path = "".join(f"{name}/" for _, name in self.sections)
        if _MEASURED.search(value) and self._tree_has(path + key):
            self.tree_start = None
        values = parse_mapping(f"{key}={value}") if "=" in row[0] else {key: value}
        for name, item in values.items():
            _keep(self.rows, path + name, item)
