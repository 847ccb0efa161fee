"""Loads the declared formats: the TOML files in `declared/`."""

import re
import string
import tomllib
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import resources
from typing import Literal

import msgspec
from msgspec import Struct

from monitor.formats.numbers import NUMBER
from monitor.formats.text.masking import SLOT
from monitor.model.clues import Sign
from monitor.model.events import Cause, Unit

Meaning = Literal[
    "reading", "summary", "evaluation", "evaluation heading", "training heading",
    "launch", "finish", "stopping", "failure", "save", "saving", "saved", "deletion", "evaluating",
    "overflow", "overflowed", "rescale", "scale kept", "settings", "clue", "nothing",
]  # fmt: skip
Flag = Literal[
    "final",  # This and the next three set the field of that name in a `Failure`.
    "echo",
    "uncaught",
    "caught",
    "once",  # In a fairseq log, only one rank prints this overflow.
    "resumes",  # The launch may name a checkpoint and its step.
    "nothing else",  # The numbers that the template does not name are ignored.
    "exits",  # The job stops at once.
    "has reading",  # The message's numbers are read as well.
    "loss is nan",  # The message stands for a loss of NaN.
    "shows overflows",  # A log with this line would also have any overflows.
    "opens at zero",  # A loss of 0 at step 0 is no reading.
]

ADDRESS = r"\[?(?P<address>[\w.:%-]{1,200}?)(?:<\d|\]:\d)"

_ANYTHING = "..."
_VERBOSE = "(?x)"
_SHARED_PARTS = {
    "{number}": f"(?:{NUMBER})",
    "{training}": r"(?:the\ |all\ |model\ )?(?:pre-?|post-?)?(?:training|fine-?tuning)",
    "{plan}": r"(?:total (?:training )?(?:iterations|steps)|, iters)[ :=]+"
    r"(?P<total_steps>[\d,]{1,19}\d|\d)\b",
    "{shell}": r"(?:^|sh: \d{1,6}: |: line \d{1,6}: +\d{1,9} "
    r"|^srun: error: (?P<host>[\w.-]+): .{1,200}: |^\[\d{1,3}\][-+ ] +(?:\d+ )?)",
    "{nccl}": r"(?<![\w.-]){host}:(?P<pid>\d{1,9}):\d{1,9} \[\d{1,9}\] ",
    "{named_host}": r"\bhost(?:name)?(?:[=:] ?| (?=[\w.-]{1,60}\d)){host}",
    "{host}": r"(?P<host>[A-Za-z0-9][\w.-]{0,200})",
    "{address}": ADDRESS,
    "{plain_rank}": r"(?<![\w-])(?<!local )(?<!node )(?<!lora )(?:global_)?rank[ =:]+"
    r"(?P<rank>\d{1,9})\b",
    "{ranks}": r"(?P<ranks>\d[\d, -]{0,2000})",
    "{code}": r"(?P<code>-?\d{1,9})",
}
_DECORATION = r"(?:\[[\w:+*!. -]{1,20}\]|nohup:|[\W_])*+"


class Declaration(Struct, forbid_unknown_fields=True, dict=True, eq=False):
    """One `[[line]]` of a format. `docs/contributing.md` describes each key."""

    sample: str | list[str]
    expect: dict[str, object] = {}
    template: str = ""
    regex: str = ""
    opening: str = ""
    unless: str = ""
    cue: str | list[str] = ""
    means: Meaning = "reading"
    when: str = "always"
    """One of `messages.CONDITIONS`."""
    unit: Unit | None = None
    first_epoch: int | None = None
    path: str = ""
    prefix: str = "eval_"
    cause: Cause | None = None
    sign: Sign | None = None
    flags: set[Flag] = set()
    format: str = ""

    @property
    def cues(self) -> list[str]:
        """In lower case. A template's own is its longest word, unless it gives one."""
        if self.cue:
            return [self.cue] if isinstance(self.cue, str) else self.cue
        words = (text for text, *_ in string.Formatter().parse(self.template))
        return [max(" ".join(words).lower().split(), key=len)]

    def find_all(self, text: str) -> list[dict[str, str]]:
        """The groups that took part in each match."""
        matches = (found.groupdict().items() for found in self.pattern.finditer(text))
        return [{name: text for name, text in groups if text is not None} for groups in matches]

    def fields_in(self, mask: str) -> dict[int, tuple[str, str]] | None:
        """The name and the unit that this template gives to each slot, if the mask fits it."""
        found = self.pattern.match(mask)
        if not found:
            return None
        return {
            len(SLOT.findall(mask, 0, found.start(group))): field
            for group, field in enumerate(self._fields, 1)
        }

    @cached_property
    def _fields(self) -> list[tuple[str, str]]:
        parts = string.Formatter().parse(self.template)
        return [(name, unit or "") for _, name, unit, _ in parts if name and name != _ANYTHING]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        regex = (self.regex or self.opening).removeprefix(_VERBOSE)
        for name, part in _SHARED_PARTS.items():
            regex = regex.replace(name, part)
        if (self.regex or self.opening).startswith(_VERBOSE):
            regex = f"(?x:{regex})"
        if regex:
            return re.compile(f"(?i)^{_DECORATION}(?:{regex})" if self.opening else regex)
        stretches = [""]
        for text, field, _, _ in string.Formatter().parse(self.template):
            stretches[-1] += r"\s*+".join(map(re.escape, text.split(" ")))
            if field == _ANYTHING:
                stretches.append("")
            elif field:
                stretches[-1] += f" ?({SLOT.pattern}) ?"
        stretches[-1] += "$"
        # Each stretch is taken where it first fits, so that no line can make the search backtrack.
        return re.compile(stretches[0] + "".join(f"(?>.*?{rest})" for rest in stretches[1:]))


class _Format(Struct, forbid_unknown_fields=True):
    line: list[Declaration]
    name: str = ""
    """Empty for wordings that many programs share. Those are tried last."""


@cache
def declarations() -> tuple[Declaration, ...]:
    files = sorted(resources.files(__package__).joinpath("declared").iterdir(), key=str)
    formats = [msgspec.convert(tomllib.loads(file.read_text("utf-8")), _Format) for file in files]
    for format_ in formats:
        for line in format_.line:
            line.format = format_.name
    formats.sort(key=lambda format_: not format_.name)
    return tuple(line for format_ in formats for line in format_.line)


@cache
def _by_cue(templates: bool, clues: bool) -> list[tuple[str, Declaration]]:
    kinds = ((line, bool(line.template), line.means == "clue") for line in declarations())
    return [(cue, line) for line, *kind in kinds if kind == [templates, clues] for cue in line.cues]


def cued_by(text: str, *, templates: bool = False, clues: bool = False) -> Iterator[Declaration]:
    """The declarations of readings, clues or else messages that are worth trying on a text."""
    lowered = text.lower()
    return iter(dict.fromkeys([line for cue, line in _by_cue(templates, clues) if cue in lowered]))
