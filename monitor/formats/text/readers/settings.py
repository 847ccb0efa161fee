"""Settings that a job prints as it starts. No number in them is a reading."""

import re

from monitor.formats.settings_keys import config_from
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import parse_mapping

_OPENS = re.compile(r"(?:Arguments|Args|(?:[A-Z]{3}|Reward|Train\w*)Config)\($|-- arguments --")
_CLOSES = re.compile(r"\)$|-+ end of arguments")
_ROW = re.compile(r"(\w{1,100})(?:=(.*?),?| \.{2,} ?(.*?))$")
_ONE_LINE = re.compile(r"\b(?:Namespace|\w{0,40}(?:Arguments|Args|Config))\(\w{1,100}=|\{['\"]")
_TELLS = re.compile(
    r"""\b(?:seed|(?:\w{1,30}_)?batch_size|weight_decay|output_dir|num_workers|save_steps"""
    r"""|log_interval|max_update|logging_steps|optimizer)['"]?[:=]"""
)
_NOW_AT = re.compile(
    r"""(?<![\w.])(?:global_step|step|iter|iteration)['"]?[:= ]++\d"""
    r"""[^{}]{0,400}?loss['"]?[:= ]++\d"""
)
WORTH_KEEPING = re.compile(
    r"step|iter|interval|lr|learning|fp16|bf16|precision|epoch|warmup|output|save|strategy"
    r"|loss_scale|samples|batch_size|checkpoint_(?:factor|scale|period)|duration|max_update|type$"
)
_MAX_STRAY_LINES = 40
_MAX_ROWS = 300
_ROW_CHARS = 500


def lists_settings(text: str) -> bool:
    """One such name may be logged with each step; several make a dump."""
    return len(set(_TELLS.findall(text))) > 1 and not _NOW_AT.search(text)


class Settings(Format):
    name = "settings dump"
    cues = ("arguments", "config(", "namespace(", "args(", "{'", '{"')

    rows: dict[str, str] | None = None
    strays: int = 0

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if _OPENS.search(body[-200:]) or "-- arguments --" in line.text:
            self.rows, self.strays = self.rows or {}, 0
            log.listen(self.name, True)
            log.may_launch(line)
            return True
        if self.rows is not None:
            return self._read_row(self.rows, line, log)
        if _ONE_LINE.search(body, 0, 200) and lists_settings(body):
            if "Namespace(" in body[:200]:
                log.may_launch(line)
            log.configure(line, config_from(parse_mapping(body)))
            return True
        return False

    def close(self, log: Log) -> None:
        if self.rows:
            log.configure(Line("", "", ""), config_from(self.rows))

    def _read_row(self, rows: dict[str, str], line: Line, log: Log) -> bool:
        if found := _ROW.match(line.body[:_ROW_CHARS]):
            self.strays = 0
            if WORTH_KEEPING.search(found[1]) and len(rows) < _MAX_ROWS:
                rows[found[1]] = _without_source(found[2] or found[3] or "")
            return True
        self.strays += 1
        closes = bool(_CLOSES.match(line.body)) or "end of arguments" in line.text
        if closes or self.strays > _MAX_STRAY_LINES:
            log.configure(line, config_from(rows))
            log.listen(self.name, False)
            self.rows = None
        return closes


def _without_source(value: str) -> str:
    """GPT-NeoX ends each row with where its value came from."""
    for source in ("default", "updated"):
        if value.endswith(source):
            return value.removesuffix(source).rstrip(".")
    return value
