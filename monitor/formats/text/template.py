"""A template: the fixed words of a line, with a first guess at the role of each slot.

All of it follows from the mask alone, so it is worked out once for all the lines that share it.
"""

import re
from functools import cached_property, lru_cache

from msgspec import Struct

from monitor.formats.names import (
    Sureness,
    common_name,
    common_names,
    is_discriminators_loss,
    is_evaluation,
    is_step_key,
    is_training,
    sureness,
    words_of,
)
from monitor.formats.text.bars.drawing import BarSlots, find_bar
from monitor.formats.text.declarations import Declaration, cued_by
from monitor.formats.text.masking import VALUE
from monitor.formats.text.naming import DICT_OPENS, NamedSlot, name_slots
from monitor.formats.text.slots import (
    DECLARED_UNITS,
    MAX_NAME_WORDS,
    Role,
    Slot,
    role_of,
    slots_from,
)
from monitor.model.events import Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LEARNING_RATE, LOSS

_ASIDE = re.compile(
    r"(?:wandb|export|python\d?|torchrun|usage|File)\b|\++ |# |['\"]|\([\w.]++\): [A-Z]\w++\("
)
_LOOKS_BACK = re.compile(
    r"(?i)(?<![\w./-])(?:best|sav(?:ed|ing)|load(?:ed|ing)|checkpoint|config|restor(?:ed|ing)"
    r"|resum(?:ed|ing))[ :][^|]*(?:epoch|step|iter|loss|batch)"
)
_ONE_SETTING = re.compile(r"\w+_\w+ ?[:= ] ?\0")
_QUOTES = re.compile(r" --[a-z]|\\n|': ['\"][^'\"]{0,200}(?:oss|tep)\b")
_PROSE = re.compile(r"\b(?:the|so|we|you|that|this|which|are|was|will|a) (?!\0)")
_SETTING = re.compile(
    r"""\b(?:seed|(?:\w{1,30}_)?batch_size|weight_decay|output_dir|num_workers|save_steps"""
    r"""|log_interval|max_update|logging_steps|optimizer)['"]?[:=]"""
)
_NOW_AT = re.compile(
    r"""(?<![\w.])(?:global_step|step|iter|iteration)['"]?[:= ]++[\d\0]"""
    r"""[^{}]{0,400}?loss['"]?[:= ]++[\d\0]"""
)
_SUMS_UP = re.compile(
    r"(?i)(?<![a-z])(?:avg|average|mean|done|finished|complete\w*|end|summary|took|results?)(?![a-z])"
)
_LONE_UNIT = re.compile(r"(?<=\0) (?:m?s|sec|min|[KMG]i?B|%)(?!\S)")
_CELL_BREAK = re.compile(r" *+[|│\t,][\s|│]*+")


class Template(Struct, eq=False, dict=True):
    mask: str
    header: tuple[str, ...]
    slots: tuple[Slot, ...]
    key: str
    """The same for lines that differ only after their first number, as when a field is added."""
    declared: Declaration | None = None
    unit: Unit | None = None
    bar: BarSlots | None = None
    loss: str | None = None
    """The label of the slot whose name is most like a training loss's."""
    sureness: Sureness | None = None
    is_dict: bool = False
    is_evaluation: bool = False
    sums_up: bool = False
    """Its words say that it looks back over several steps."""
    is_wordy: bool = False
    is_short: bool = False

    @cached_property
    def by_role(self) -> dict[Role, int]:
        """The first slot that has each role."""
        return {slot.role: index for index, slot in reversed(list(enumerate(self.slots)))}

    @property
    def format(self) -> str:
        if self.declared:
            return self.declared.format
        return "JSON Lines" if self.is_dict else "table" if self.header else "training loop"

    @property
    def says_training(self) -> bool:
        return self.loss is not None and is_training(f"{self.key} {self.loss}")

    @property
    def is_bare(self) -> bool:
        """It is one number and no words, as `print(loss)` gives."""
        names = [slot.name for slot in self.slots if slot.is_number]
        return self.key.startswith(":") and names == [""]

    @property
    def is_list(self) -> bool:
        return "[\0,\0" in self.mask


def lists_settings(text: str) -> bool:
    """One such name may be logged with each step, but several make a dump."""
    return len(set(_SETTING.findall(text))) > 1 and not _NOW_AT.search(text)


def cells_of(text: str) -> list[str]:
    cells = _CELL_BREAK.split(text.strip("|│#, "))
    return cells if len(cells) > 1 else re.findall(r"No log|\S+", cells[0])


@lru_cache(maxsize=1024)
def template_of(
    mask: str, header: tuple[str, ...] = (), evaluation: bool = False
) -> Template | None:
    """None for prose and the like. `header` names a table's columns, should this be its row."""
    if VALUE not in mask:
        return None
    is_dict = bool(DICT_OPENS.search(mask, 0, 60))
    bar, words = find_bar(mask)
    row = _with_header(words, header)
    if bar and row:
        bar = find_bar(mask, row.replace(VALUE, "0"))[0]
    names = name_slots(row or words)
    declared, fields = _declaration_for(mask)
    if not (declared or bar or row) and _is_talk(mask, names, is_dict=is_dict):
        return None
    first = next((n for n, named in enumerate(names) if named.kind == VALUE), 0)
    evaluation = evaluation or bool(declared and declared.means == "evaluation")
    slots = slots_from(names, fields, declared, evaluation=evaluation)
    loss = _likeliest_loss(slots)
    if bar and loss and sureness(loss.name) not in (None, Sureness.WHOLE):
        loss = next((slot for slot in slots if slot.name.lower() == "total"), loss)
    opening = "{" if is_dict else " ".join(words_of(names[first].gap or names[first].name))[:80]
    if not opening and names[1:] and not any(named.name for named in names):
        opening = names[1].gap.strip()[:8]  # With no words, only its marks tell one line's kind.
    key = f"{declared.format} {declared.means}" if declared else _key(opening, slots)
    evaluates = loss is None and (evaluation or names[first].evaluation or _only_evaluates(slots))
    units = (DECLARED_UNITS[name] for name, _ in fields.values() if name in DECLARED_UNITS)
    return Template(
        mask=mask,
        header=header if row else (),
        slots=slots,
        key=key + " evaluation" * evaluates,
        declared=declared,
        unit=(declared.unit if declared else None) or next(units, None),
        bar=None if declared else bar,
        loss=loss.label if loss else None,
        sureness=sureness(loss.name) if loss else None,
        is_dict=is_dict,
        is_evaluation=evaluates,
        sums_up=declared.means == "summary" if declared else _sums_up(names, loss),
        is_wordy=bool(_PROSE.search(mask.lower())),
        is_short=sum(slot.words for slot in names) <= MAX_NAME_WORDS and len(words_of(mask)) <= 12,
    )


def _key(opening: str, slots: tuple[Slot, ...]) -> str:
    """The opening words, and the counter's name or else the names that lead up to the loss."""
    counter = min(slots, key=lambda slot: slot.trust)
    if counter.role is Role.COUNTER:
        return f"{opening}:{counter.label}"
    metrics = [slot.name for slot in slots if slot.role is Role.METRIC]
    loss = next((n for n, name in enumerate(metrics) if sureness(name) is not None), -1)
    return f"{opening}:{','.join(metrics[: loss + 1][:2])[:80]}"


def _with_header(mask: str, header: tuple[str, ...]) -> str:
    """Spells a table's row out as `name: value` fields. Empty if this is no row of that table."""
    cells = cells_of(_LONE_UNIT.sub("", mask.rstrip(" \2:"))) if header else []
    if len(cells) == len(header) - 1 and header[0].lower().startswith(("time", "date")):
        header = header[1:]  # That cell has been taken off as the line's time stamp.
    if not cells or len(cells) != len(header) or not cells[0].startswith(VALUE):
        return ""
    row = " | ".join(f"{name}: {cell}" for name, cell in zip(header, cells, strict=True))
    return row + mask[len(mask.rstrip(" \2:")) :]


def _declaration_for(mask: str) -> tuple[Declaration | None, dict[int, tuple[str, str]]]:
    for declaration in cued_by(mask, templates=True):
        if (fields := declaration.fields_in(mask)) is not None:
            return declaration, fields
    return None, {}


def _is_talk(mask: str, names: list[NamedSlot], *, is_dict: bool) -> bool:
    """Whether it is prose, a quotation, settings, or a remark about an earlier reading."""
    if is_dict:
        # ms-swift ends its file by repeating all of it in one record.
        return ("}" not in mask[-200:] and "([" not in mask) or '"log_history":' in mask
    if _ONE_SETTING.fullmatch(mask) and role_of(names[0], None)[0] is Role.COUNTER:
        return not is_step_key(names[0].name)  # As in `decay_itr: 5`.
    if _ASIDE.match(mask) or _LOOKS_BACK.search(names[0].gap) or lists_settings(mask):
        return True
    reading = next((n for n, slot in enumerate(names) if sureness(slot.name) is not None), None)
    head = names if reading is None else names[: reading + 1]
    text = VALUE.join(slot.gap for slot in head).lower() + VALUE if reading else mask.lower()
    wordy = any(slot.words > 2 * MAX_NAME_WORDS for slot in head)
    return wordy or len(set(_PROSE.findall(text))) > 1 or bool(_QUOTES.search(text))


def _likeliest_loss(slots: tuple[Slot, ...]) -> Slot | None:
    metrics = {slot.name: slot for slot in slots if slot.role is Role.METRIC and not slot.seconds}
    names = common_names(tuple(metrics))
    if LOSS in names:
        return list(metrics.values())[names.index(LOSS)]
    others = {
        slot: rank
        for name, slot in metrics.items()
        if (rank := sureness(name)) is not None
        and (rank > Sureness.PART or is_discriminators_loss(name))
        if not (is_evaluation(name) or slot.is_percent)
        # Beside an evaluation's loss, a plain perplexity is only that loss in another form.
        if not (EVAL_LOSS in names and name.lower() in ("ppl", "perplexity"))
    }
    return min(others, key=others.__getitem__, default=None)


def _only_evaluates(slots: tuple[Slot, ...]) -> bool:
    names = tuple(slot.name for slot in slots if slot.role is Role.METRIC)
    scores = [name for name in names if common_name(name) not in (EPOCH, LEARNING_RATE)]
    # A number that comes before an evaluation's loss may be a training loss by some other name.
    opens_with_one = bool(scores) and is_evaluation(scores[0])
    return opens_with_one and (EVAL_LOSS in common_names(names) or all(map(is_evaluation, scores)))


def _sums_up(names: list[NamedSlot], loss: Slot | None) -> bool:
    last = next((n for n, slot in enumerate(names) if loss and slot.name == loss.name), len(names))
    return any(_SUMS_UP.search(slot.gap) for slot in names[: last + 1])
