"""Finds the name that a line prints for each of its slots, however it is punctuated."""

import re

import msgspec
from msgspec import Struct

from monitor.formats.names import in_english, is_evaluation, is_training, sureness
from monitor.formats.text.masking import SLOT, TEXT, VALUE

_KEY_CHARS = 120
_WIDE_PUNCTUATION = str.maketrans("，：；（）│【】＝", ",:;()|[]=")
_WRAPPER = re.compile(r"(?:tensor|(?:tf\.)?Tensor|array|Array|np\.float\d\d)\(\[?")
_WRAPPER_END = re.compile(r"\]?, (?:shape=\([^)]{0,9}\), )?(?:device|dtype|grad_fn)=[^)]{0,80}\)")
_SEPARATOR = re.compile(r"[|,;\t{}\[\]=:<>~]|\s[-–/*•·]+\s|^\W+|[.!]\s|--")
_UNIT = re.compile(
    r"%|[A-Za-zµ][\w/]*+(?![:=])"
    r"| (?:%|ms|us|s|secs?|seconds|mins?|minutes|h|hours?|days?|[KMG]i?B)\b(?![:=/]| [=:])"
    r"| [A-Za-z]++/(?:s|sec|it|step|iter|batch)\b(?![:=]| [=:]| ?\0)"
)
_ORDINAL = re.compile(r"^(?:st|nd|rd|-?th)\b")
_NAME_AFTER = re.compile(r"%? ?([A-Za-z][\w/ ]{0,24}?)(?:\(s\))? ?(?:[|,;)\]]|$| - )")
_COUNTER_AFTER = re.compile(r"(?: (?=epoch [A-Za-z]))?(epoch|batch|step|iter)s?\b")
_NO_NAME = re.compile(r"(?i)(?:to|of|out of|from|in|on|at|and|is|for|over|with|by|after|x|vs)$")
_OUT_OF = re.compile(r"\]? ?/ ?\[?| (?:out )?of ")
_WORD = re.compile(r"[^\W\d][\w./@-]*")
_SPLIT = re.compile(
    r"(?i)(?<![\w/.])(?:train(?:ing)?|e?val|vali|valid(?:at(?:e|ion|ing))?|evaluat(?:e|ed|ion|ing)"
    r"|test(?:ing)?|dev|cv|hold-?out|held[- ]?out)(?:_set|_results?_?)?(?![\w/])"
)
_COUNTER_LAST = re.compile(r"(?i)(?:step|iter\w*|epoch|batch|episode)s?$")
_INTERRUPTED = re.compile(
    r"(?P<name>.*?\w)(?: \([\w ]*\))? ?(?P<link>\(| (?:at|after|in|for|of|on|over|@) )"
    r"(?P<before>[\w ]*?)[ #:=]*\0(?P<after>[\w ]{0,24}?) ?\)?(?: ?[:=]| is| was) ?"
)
_LOSS_THEN_TOTAL = re.compile(r"(?i)(loss)(?:es)?[ :=,{\[(]+(total|tot|all|sum|overall)$")
_TRAINING_COUNTER = re.compile(r"(?i)train(?:ing)?[ _](?=epoch|step|iter)")
_FRAME = re.compile(r"(?i)^(?:and |the )+|(?: is| was| of)$")
_TWO_NAMES = re.compile(r"(\w+)(?: ?/ ?| and )(\w+)")
_HOST_GOES_ON = re.compile(r"[A-Za-z]\d+-$")
_LOSSES_LAST = re.compile(r"(?i)\blosses\W*$")
_SPLIT_LAST = re.compile(r"(?i)[(\[](?:e?val|test)[a-z]{0,8}[)\]]$")

DICT_OPENS = re.compile(r"\{ ?u?['\"]")
_DICT_PART = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')(?P<colon> ?:)?|[{}\[\],\0-\2]"""
)
_ONLY_SLOTS = re.compile(r"[\0-\2](?:/\0|%|Z|[-+]\x01)?")
_WRAPPING_KEY = re.compile(r"^(?:metrics|data|logs?|values|scalars|extra)/")
_MODES = ("mode", "split", "phase", "stage", "type", "event", "prefix")
_TAGS = ("tag", "name", "key", "metric")
_MESSAGES = ("message", "msg", "event")
_MAX_DEPTH = 8
_PATH_CHARS = 300
"""Longer than a metric's name may be, so that no name is cut. It keeps a huge key cheap."""


class NamedSlot(Struct):
    """One slot, and what the words around it say."""

    kind: str
    name: str = ""
    unit: str = ""
    gap: str = ""
    """The text between the slot before and this one."""
    out_of: int | None = None
    """The slot that holds the 500 of `50/500`."""
    mean: int | None = None
    """The slot that holds the 4.6 of `4.5 (4.6)`."""
    attached: bool = False
    """It is the `out_of` or the `mean` of another slot."""
    evaluation: bool = False
    """A word such as `Validation` heads it."""
    in_dict: bool = False

    @property
    def words(self) -> int:
        return len(_WORD.findall(self.gap))


def name_slots(mask: str) -> list[NamedSlot]:
    opening = DICT_OPENS.search(mask)
    if not opening:
        return _name_in_text(mask)
    head = _name_in_text(mask[: opening.start()])
    rest = _name_in_dict(mask[opening.start() :], len(head))
    before = mask[: opening.start()][-_KEY_CHARS:]
    tag = before.rpartition(",")[2]
    for slot in rest:
        slot.evaluation |= is_evaluation(tag) and not is_training(tag)
        if slot.name and sureness(slot.name) is None and _LOSSES_LAST.search(before):
            slot.name += " loss"  # As in spaCy's `Losses {'ner': 0.2}`.
    return head + rest


def _name_in_text(mask: str, first: int = 0) -> list[NamedSlot]:
    if "(" in mask:
        mask = _WRAPPER.sub("", _WRAPPER_END.sub(_slots_only, mask))
    if mask.startswith("('"):
        mask = mask.replace("',", "").replace("'", "")  # This is Python 2's `print(a, b)`.
    mask = re.sub("  +", " ", in_english(mask.translate(_WIDE_PUNCTUATION)))
    gaps = SLOT.split(mask)
    slots = [NamedSlot(kind) for kind in SLOT.findall(mask)]
    head = 0
    for index, slot in enumerate(slots):
        slot.gap, after = gaps[index], gaps[index + 1]
        if index and slot.kind == slots[head].kind == VALUE and _attach(slots, head, index, first):
            named = slots[head] if slots[head].mean is None else slot
        else:
            head, named, slot.name = index, slot, _name_in(slot.gap[-_KEY_CHARS:])
        gaps[index + 1] = _take_unit(named, after, is_last=index + 1 == len(slots))
    _share_names(slots, first)
    _mark_evaluation(slots, all_=bool(_SPLIT_LAST.search(mask)))
    return slots


def _slots_only(found: re.Match[str]) -> str:
    """The 0 of a tensor's `device='cuda:0'` is a slot, but no number of the job's."""
    return TEXT * len(SLOT.findall(found[0]))


def _attach(slots: list[NamedSlot], head: int, index: int, first: int) -> bool:
    slot, owner = slots[index], slots[head]
    is_bracketed_pair = slot.gap.strip() == "|" and owner.gap.endswith(("[", "("))
    if _OUT_OF.fullmatch(slot.gap) or (is_bracketed_pair and index == head + 1):
        owner.out_of = owner.out_of or first + index
    elif slot.gap in ("(", " (") and index == head + 1:
        owner.mean = first + index
    else:
        return False
    slot.attached = True
    return True


def _name_in(gap: str) -> str:
    if _HOST_GOES_ON.search(gap):
        return ""
    words = gap.rstrip(" \t:={[(#'\"~>≈→")
    words = _LOSS_THEN_TOTAL.sub(r"\1 \2", words)
    name = _FRAME.sub("", _SEPARATOR.split(words.rstrip("-_. "))[-1].strip(" '\"*"))
    if name.count("(") != name.count(")"):
        name = re.split(r"[()]", name)[-1].strip()
    return name if any(map(str.isalpha, name)) and not _NO_NAME.match(name) else ""


def _take_unit(slot: NamedSlot, after: str, *, is_last: bool) -> str:
    """Returns what is left for the next slot. In `0.1 rate,` the name follows its number."""
    after = _ORDINAL.sub("", after)
    text = after if is_last else after + VALUE
    has_name = slot.name or slot.attached
    named = None if has_name else _NAME_AFTER.match(text) or _COUNTER_AFTER.match(text)
    unit = _UNIT.match(text)
    if unit and not _COUNTER_AFTER.match(text):
        slot.unit = unit[0].strip()
    if named and (named[1] != slot.unit or "/" in slot.unit):
        slot.name = named[1]
        return after[named.end(1) :]
    return after[unit.end() :] if unit else after


def _share_names(slots: list[NamedSlot], first: int) -> None:
    """Some words name several numbers, or stand apart from the one that they name."""
    subject = ""
    for index, slot in enumerate(slots):
        words = _WORD.findall(_SPLIT.sub("", slot.gap))
        subject = (words[-1] if _SPLIT.search(slot.gap) else "") if words else subject
        if subject and _SPLIT.fullmatch(slot.name) and slot.out_of is None:
            slot.name = f"{slot.name.lower()} {subject}"  # As in `Loss: train 0.6 val 0.7`.
        elif index and slot.kind == VALUE and not slot.attached:
            _name_across(slots[index - 1], slot)
        pair = _TWO_NAMES.search(slot.name)
        is_listed = " and " in slot.name and index + 1 < len(slots) and not slots[index + 1].name
        if pair and pair[0] in slot.gap and (slot.out_of is not None or is_listed):
            # As in `train/val loss: 0.6/0.7`, or `epoch and iter 3 200`.
            other, name = slots[slot.out_of - first if slot.out_of else index + 1], slot.name
            slot.name, other.name = (name.replace(pair[0], half) for half in pair.groups())
            slot.out_of, other.attached = None, False


def _name_across(inner: NamedSlot, slot: NamedSlot) -> None:
    """A number may interrupt a name: `loss at step 9: 0.5`, `mean reward (last 100): 7.5`."""
    found = _INTERRUPTED.fullmatch(f"{inner.gap[-_KEY_CHARS:]}{VALUE}{slot.gap[:_KEY_CHARS]}")
    name = _name_in(found["name"]) if found else ""
    if not found or not name or _COUNTER_LAST.search(name):
        return
    is_loss = sureness(name) is not None and sureness(found["after"]) is None
    if is_loss or not slot.name:
        counter = found["before"] or found["after"] * (found["link"] in (" at ", " after "))
        slot.name, inner.name = name, counter.strip() if _COUNTER_LAST.search(counter) else ""


def _mark_evaluation(slots: list[NamedSlot], *, all_: bool) -> None:
    """A split that stands alone or first heads the rest of the line; any other, only its field."""
    evaluation, heads, is_first = all_, all_, True
    for slot in slots:
        splits = _SPLIT.findall(_TRAINING_COUNTER.sub("", slot.gap)) or _SPLIT.findall(slot.gap)
        if splits:
            evaluation = not is_training(splits[-1])
            heads = splits[-1] not in slot.name or (is_first and sureness(slot.name) is None)
        elif not heads and "|" in slot.gap:
            evaluation = False
        slot.evaluation = evaluation and (heads or sureness(slot.name) is not None)
        is_first &= not slot.name or bool(_COUNTER_LAST.search(slot.name))


def _name_in_dict(mask: str, first: int) -> list[NamedSlot]:
    """Nested keys are joined with `/`. Of a list, only the first number has a name."""
    slots: list[NamedSlot] = []
    strings: dict[str, str] = {}
    sections = [""]
    path = key = ""
    for part in _DICT_PART.finditer(mask):
        text, string = part[0], (part["string"] or "")[1:-1]
        if part["colon"] and not SLOT.search(string):
            path = (sections[-1] + _unescaped(string))[:_PATH_CHARS]
            key = _WRAPPING_KEY.sub("", path)
        elif SLOT.search(text):
            name = key if len(sections) <= _MAX_DEPTH + 1 else ""
            slots += _name_value(name, string or text, first + len(slots))
            key = ""
        elif text == "{":
            sections.append(f"{path}/" if key else sections[-1])
        elif text == "}" and len(sections) > 1:
            sections.pop()
        elif string:
            strings[key], key = string, ""
    tag = next((strings[key] for key in _TAGS if key in strings), "value")
    evaluation = any(is_evaluation(strings.get(key, "")[:40]) for key in _MODES)
    for slot in slots:
        slot.name = tag if slot.name == "value" else slot.name
        slot.evaluation |= evaluation
    return slots


def _name_value(key: str, text: str, first: int) -> list[NamedSlot]:
    if key in _MESSAGES and not _ONLY_SLOTS.fullmatch(text):
        return _name_in_text(text, first)
    slots = [NamedSlot(kind, in_dict=True) for kind in SLOT.findall(text)]
    if _ONLY_SLOTS.fullmatch(text):
        slots[0].name = key
        if text == "\0/\0":
            slots[0].name = key.removesuffix("/max_steps")
            slots[0].out_of, slots[1].attached = first + 1, True
    return slots


def _unescaped(key: str) -> str:
    try:
        return msgspec.json.decode(f'"{key}"', type=str) if "\\" in key else key
    except ValueError:
        return key
