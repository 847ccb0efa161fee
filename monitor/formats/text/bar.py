"""One drawing of a progress bar, taken apart."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache

from msgspec import Struct

from monitor.formats.numbers import parse_count
from monitor.formats.text.clock import duration
from monitor.formats.text.fields import values_in

_TIMES = r"\[(\d{1,6}(?::\d\d){1,2})(?:<[\d:?]{1,16}+|(?=, ))"
_POSTFIX = r"(?:[^\[\]]++|\[[^\[\]]*+\])*+"
_TQDM = re.compile(
    rf"{_TIMES}(?:, {{1,4}}[\d.?]++ ?[\w ]{{0,16}}/[\w ]{{1,16}}+)?({_POSTFIX})(\])?"
)
_TQDM_END = re.compile(rf"{_TIMES}{_POSTFIX}\] *+(?:\x1b\[A)*+")
_COUNT = re.compile(r"(?<![\w.])([\d.,]++[kMGT]?+)(?:/([\d.,]++[kMGT]?+|\?)|[a-zA-Z ]{1,16}+) ?$")
_PERCENT = re.compile(r" {0,3}(?:\d{1,3}%\s?)?(?:\|[^|]*+\|)? ?$")
_IGNITE = re.compile(r": \[(\d{1,15})/(\d{1,15})\] {1,3}\d{1,3}%\|[^,]*+(.*)")
_RICH = re.compile(r"[━╸╺─]{5} ++(\d++)/(\d++|--) ++(?:(\d++:\d\d:\d\d) • \S++)?")
_EPOCH = re.compile(r"(?i)\bep(?:och)?[\s:=#_\[(]{0,4}(\d{1,6})(?:\]? ?(?:/|of) ?(\d{1,6}))?")
_LABEL_CHARS = 400
_COUNT_CHARS = 48


class Role(Enum):
    """What a bar's label says that it counts."""

    UNLABELLED = auto()
    TRAINING = auto()
    EPOCHS = auto()
    EVALUATING = auto()
    SAVING = auto()
    PREPARING = auto()
    OTHER = auto()


_ROLES = (
    (Role.SAVING, r"\b(?:sav(?:e|ing)|writing|upload|pushing|merging)"),
    (
        Role.PREPARING,
        r"\bload|download|tokeniz|\bmap\b|filter|\bsplit\b|dataset|scanning|cach|extract|fetch|convert|"
        r"resolving|packing|preprocess|finding best|skipping|captur",
    ),
    (
        Role.EVALUATING,
        r"(?<![a-z])(?:e?val(?:id\w*|uat\w*)?|test(?:ing)?|dev|predict\w*|sanity|infer\w*|sampling"
        r"|generat\w*)(?![a-z])",
    ),
    (Role.EPOCHS, r"^\W*(?:training |total |overall )?epochs?(?: progress)?\W*$"),
    (Role.TRAINING, r"train|epoch|^\W*(?:steps?|iter(?:ation)?s?|updates?|ep)\b|fine-?tun|^global"),
)
_NAMED_VALUE = re.compile(r"(?i)(?:\b(?:e?val|valid|test)[ _])?[\w/]{0,40}(?:loss|acc)[\w/]{0,20}")


class Bar(Struct, gc=False):
    role: Role
    count: int
    total: int | None
    elapsed: float | None
    label: str = ""
    values: dict[str, float] = {}
    """The numbers in its label and its postfix."""
    epoch: int | None = None
    epochs: int | None = None
    nested: bool = False

    @property
    def complete(self) -> bool:
        return self.total is not None and self.count >= self.total


def split_after_bars(text: str) -> Iterator[str]:
    """A bar has no line end of its own, so whatever is printed next is glued to it."""
    start = 0
    for found in _TQDM_END.finditer(text):
        yield text[start : found.end()]
        start = found.end()
    if start < len(text):
        yield text[start:]


def parse_bar(text: str, *, nested: bool = False) -> Bar | None:
    if found := _TQDM.search(text):
        head = text[max(0, found.start() - _LABEL_CHARS) : found.start()]
        if ignite := _IGNITE.search(head):
            label, (count, total, postfix) = head[: ignite.start()], ignite.groups()
        elif counts := _COUNT.search(head, max(0, len(head) - _COUNT_CHARS)):
            head = head[: counts.start()]
            margin = _PERCENT.search(head)
            label = head[: margin.start()] if margin else head
            # A narrow terminal cuts the postfix short, perhaps inside a number.
            postfix = found[2] if found[3] else found[2].rpartition(",")[0]
            count, total = counts[1], counts[2]
        else:
            return None
        elapsed = found[1]
    elif found := _RICH.search(text):
        label = text[: found.start()].rstrip("━╸╺─")[-_LABEL_CHARS:]
        postfix = text[found.end() :]
        count, total, elapsed = found.groups()
        if not elapsed:
            return None
    else:
        return None
    label = label.strip(" :")
    role, epoch, epochs = _read_label(label)
    steps = parse_count(count)
    if steps is None:
        role = Role.OTHER if role in (Role.UNLABELLED, Role.TRAINING) else role
    values = values_in(f"{label}, {postfix}") if postfix or "oss" in label else {}
    seconds = duration(elapsed)
    return Bar(role, steps or 0, parse_count(total), seconds, label, values, epoch, epochs, nested)


@lru_cache(maxsize=256)
def _read_label(label: str) -> tuple[Role, int | None, int | None]:
    if not label:
        return Role.UNLABELLED, None, None
    words = _NAMED_VALUE.sub("", label).lower()
    role = next((role for role, pattern in _ROLES if re.search(pattern, words)), Role.OTHER)
    epoch = _EPOCH.search(label)
    return (role, int(epoch[1]), parse_count(epoch[2])) if epoch else (role, None, None)
