"""Recognises the drawing of a progress bar in a mask, and what its label says that it counts."""

import re
from enum import StrEnum, auto

from msgspec import Struct

from monitor.formats.text.masking import SLOT, TEXT

_COUNT = r"(?P<count>\0)(?:/(?:(?P<total>\0)[A-Za-z]{0,3}|\?|--)|[A-Za-z ]{1,16}+)"
_RATE = r"[\0?] ?[\w ]{0,16}/[\w ]{1,16}+"
_STYLES = tuple(
    re.compile(style)
    for style in (
        # Ignite
        r": ?\[(?P<count>\0)/(?P<total>\0)\] \0%\|?[^,\[]*+(?P<postfix>.*?)"
        r"\[(?P<elapsed>\x01)<[\x01?]\]",
        # tqdm
        rf"(?:\0% ?\x02? ?)?{_COUNT} ?\[(?P<elapsed>\x01)(?: ?< ?[\x01?] ?|(?=,))"
        rf"(?:, ?{_RATE})?(?P<postfix>.*)",
        # Rich
        rf"(?:\0% )?\x02 {_COUNT} ?\[?(?P<elapsed>\x01) ?[•<] ?(?:\x01|-:--:--)"
        rf"(?: ?,? ?{_RATE})?(?P<postfix>.*)",
        # Ultralytics
        rf"\0% ?\x02 {_COUNT}(?P<elapsed>)(?: {_RATE})?(?: ?[\0\x01s<]++)?$(?P<postfix>)",
    )
)
_MAX_CHARS = 4000


class Counts(StrEnum):
    """What a bar's label says that it counts."""

    UNLABELLED = auto()
    TRAINING = auto()
    EPOCHS = auto()
    EVALUATING = auto()
    SAVING = auto()
    PREPARING = auto()
    OTHER = auto()


MAY_TRAIN = (Counts.UNLABELLED, Counts.TRAINING, Counts.OTHER)
_LABELS = (
    (Counts.UNLABELLED, r"^(?:batch|batches|progress)?$"),
    (Counts.SAVING, r"\b(?:sav(?:e|ing)|writing|upload|pushing|merging)"),
    (
        Counts.PREPARING,
        r"\bload|download|tokeniz|\bmap\b(?!-|\d)|filter|\bsplit\b|dataset|scanning|cach|extract|fetch"
        r"|convert|resolving|packing|preprocess|finding best|skipping|captur|reading|prepar"
        r"|encoding|building|train\w* (?:data|set|images|files)\b",
    ),
    (
        Counts.EVALUATING,
        r"(?<![a-z])(?:e?val(?:id\w*|uat\w*)?|test(?:ing)?|dev|predict\w*|sanity|infer\w*|sampling"
        r"|generat(?!or)\w*)(?![a-z])|验证|测试",
    ),
    (Counts.EPOCHS, r"^\W*(?:training |total |overall )?epochs?(?: progress)?[^\w\0]*$"),
    (
        Counts.TRAINING,
        r"train|epoch|^\W*(?:steps?|iter(?:ation)?s?|updates?|ep)\b|fine-?tun|^global|训练",
    ),
)
_NAMED_VALUE = re.compile(r"(?i)(?:\b(?:e?val|valid|test)[ _])?[\w/]{0,40}(?:loss|acc)[\w/]{0,20}")


class BarSlots(Struct, frozen=True):
    label: str
    counts: Counts
    count: int
    total: int | None
    elapsed: int | None


def find_bar(mask: str, label: str = "") -> tuple[BarSlots | None, str]:
    """Also returns the mask with the bar's own parts blanked, so that none is taken for a metric.

    `label` stands in for one that is a row of bare numbers.
    """
    might_be = len(mask) <= _MAX_CHARS and ("\x01" in mask or TEXT in mask)
    found = might_be and next(filter(None, (style.search(mask) for style in _STYLES)), None)
    if not found:
        return None, mask
    head, postfix = mask[: found.start()], found["postfix"]
    if found.re is _STYLES[1] and "]" not in postfix:
        # A narrow terminal cuts the postfix short, perhaps inside a number.
        whole, _, cut = postfix.rpartition(",")
        postfix = whole + _blanked(cut)
    count, total, elapsed = (
        len(SLOT.findall(mask, 0, found.start(group))) if found[group] else None
        for group in ("count", "total", "elapsed")
    )
    label = label or head.strip(" :\x02")
    words = _NAMED_VALUE.sub("_", label).lower()
    counts = next((counts for counts, sign in _LABELS if re.search(sign, words)), Counts.OTHER)
    slots = BarSlots(label, counts, count or 0, total, elapsed)
    before, after = mask[found.start() : found.start("postfix")], mask[found.end("postfix") :]
    postfix = f",{postfix}" if postfix.strip("] ") else ""
    return slots, head + _blanked(before) + postfix + _blanked(after)


def _blanked(mask: str) -> str:
    return TEXT * len(SLOT.findall(mask))
