"""A template: the fixed words of a line, with a first guess at the role of each slot.

All of it follows from the mask alone, so it is worked out once for all the lines that share it.
"""

import re
from enum import Enum, IntEnum, auto
from functools import cached_property, lru_cache

from msgspec import Struct

from monitor.formats.names import (
    Sureness,
    common_name,
    common_names,
    is_evaluation,
    is_step_key,
    is_training,
    subject_of,
    sureness,
    words_of,
)
from monitor.formats.text.declarations import Declaration, cued_by
from monitor.formats.text.drawing import BarSlots, find_bar
from monitor.formats.text.masking import CLOCK, SLOT, VALUE
from monitor.formats.text.naming import DICT_OPENS, Named, name_slots
from monitor.model.events import Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LEARNING_RATE, LOSS

_MAX_NAME_WORDS = 6


class Role(Enum):
    IGNORED = auto()
    METRIC = auto()
    COUNTER = auto()
    EPOCH = auto()
    TOTAL = auto()
    EPOCHS = auto()
    RANK = auto()
    TIMESTAMP = auto()
    ELAPSED = auto()
    STEP_SECONDS = auto()
    SKIPS_SO_FAR = auto()


class Trust(IntEnum):
    """How surely a slot's name says that it is the step. The lower of two wins."""

    DECLARED = 0
    GLOBAL = 1
    STEP = 2
    ITERATION = 3
    PLURAL = 4
    BATCH = 5
    FRACTION = 6
    """It has no name, but a size, as in `[50/500]`."""
    ROUND = 7
    BARE = 8
    NONE = 9


_COUNTERS = {
    Trust.GLOBAL: r"(?:global|g|total|optim\w*|opt|update) ?(?:step|iter|iteration)|num updates"
    r"|(?:global|current|completed|env|time) ?steps|update",
    Trust.STEP: r"step|step (?:num|id|idx|no|count)",
    Trust.ITERATION: r"iter|iteration|iter num|itr?|tick|upd",
    Trust.PLURAL: r"steps|iters|iterations|updates",
    Trust.BATCH: r"(?:mini ?)?batch(?:es| id\w?| num| index| no)?",
    Trust.ROUND: r"episodes?|round|generation|gen|cycle|loop",
}
_NO_COUNTER = re.compile(
    r"\b(?:per|max|min|warmup|num(?! updates)|number|every|time(?! ?steps)|ms|s|secs?|save"
    r"|log|logging|accum\w*|skipped|micro|start|remaining|sampling|inference|size|decay|n|best|timing|timer"
    r"|len|length|(?:avg|mean|episode|ep|eval|test)(?= steps)|number of) \w+$|(?:loss|acc\w*) \w+$"
)
_COUNTS = re.compile(rf"\b(?:epochs?|ep|e|{'|'.join(_COUNTERS.values())})$")
_LABEL = re.compile(r"(?:train|val|test|eval|progress)[a-z]*(?: set| results?| progress)?")
_TOTAL = re.compile(r"(?:total|max|num) (?:steps|iters|iterations|batches)$")
_REMARK = re.compile(
    r"\b(?:best|improv\w*|final|lowest|previous|decreased|increased|from|threshold|patience"
    r"|expected|should|initial|saving|saved)\b"
)
_NO_METRIC = re.compile(
    r"(?:eta|etc|remaining|(?:remaining|estimated) time|time (?:left|remaining)|pid|seed|v num"
    r"|percentage|node|host|gpu|device|cuda|worker|fold|job|job id|line|port|[dhms]|min"
    r"|world size)$"
)
_STEP_SECONDS = re.compile(
    r"dt$|(?:step|iter) time$|step avg$|(?:elapsed )?time per iteration( m?s)$"
)
_TIMESTAMPS = ("timestamp", "time", "wall time", "datetime", "ts", "date", "asctime")
_SECONDS_IN = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6}
_TIME_UNITS = frozenset({*_SECONDS_IN, "m", "min", "mins", "minutes", "h", "hours"})
_DECLARED_ROLES = {
    "_": Role.IGNORED,
    "epoch": Role.EPOCH,
    "epochs": Role.EPOCHS,
    "total": Role.TOTAL,
    "step_seconds": Role.STEP_SECONDS,
    "skips_so_far": Role.SKIPS_SO_FAR,
}
_DECLARED_UNITS = {"step": Unit.STEP, "batch": Unit.BATCH, "counter": Unit.STEP_OR_BATCH}

_ASIDE = re.compile(
    r"(?:wandb|export|python\d?|torchrun|usage|File)\b|\++ |# |['\"]|\([\w.]++\): [A-Z]\w++\("
)
_LOOKS_BACK = re.compile(
    r"(?i)(?<![\w./-])(?:best|sav(?:ed|ing)|load(?:ed|ing)|checkpoint|config|restor(?:ed|ing)"
    r"|resum(?:ed|ing))[ :][^|]*(?:epoch|step|iter|loss|batch)"
)
_ONE_SETTING = re.compile(r"\w+_\w+ ?[:=] ?\0")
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
_CELL_BREAK = re.compile(r" *+[|│\t,][\s|│]*+")


class Slot(Struct, frozen=True):
    label: str
    """Tells it from the template's other slots: its name, or its place if it has none."""
    name: str = ""
    role: Role = Role.IGNORED
    trust: Trust = Trust.NONE
    out_of: int | None = None
    mean: int | None = None
    seconds: float = 0
    """The length of its unit, if it is a time."""
    is_number: bool = True
    is_percent: bool = False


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
    def others(self) -> dict[Role, int]:
        """The first slot that has each role."""
        return {slot.role: index for index, slot in reversed(list(enumerate(self.slots)))}

    @property
    def format(self) -> str:
        if self.declared:
            return self.declared.format
        return "JSON Lines" if self.is_dict else "table" if self.header else "training loop"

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
    is_dict = bool(DICT_OPENS.search(mask, 0, 60))
    if VALUE not in mask:
        return None
    bar, words = find_bar(mask)
    row = _with_header(words, header)
    if bar and row:
        bar = find_bar(mask, row.replace(VALUE, "0"))[0]
    names = name_slots(row or words)
    declared, fields = _declaration_for(mask)
    if not (declared or bar or row) and _is_talk(mask, names, is_dict=is_dict):
        return None
    evaluation = evaluation or bool(declared and declared.means == "evaluation")
    slots = _slots_from(names, fields, declared, evaluation=evaluation)
    loss = _likeliest_loss(slots)
    if bar and loss and sureness(loss.name):
        loss = next((slot for slot in slots if slot.name.lower() == "total"), loss)
    counter = min(slots, key=lambda slot: slot.trust)
    opening = " ".join(words_of(names[0].gap or names[0].name) if not is_dict else ["{"])
    key = (
        f"{declared.format} {declared.means}"
        if declared
        else f"{opening[:80]}:{counter.role is Role.COUNTER and counter.label}"
    )
    evaluates = loss is None and (evaluation or names[0].evaluation or _only_evaluates(slots))
    units = (_DECLARED_UNITS[name] for name, _ in fields.values() if name in _DECLARED_UNITS)
    return Template(
        mask,
        header if row else (),
        slots,
        key + " evaluation" * evaluates,
        declared,
        (declared.unit if declared else None) or next(units, None),
        None if declared else bar,
        loss.label if loss else None,
        sureness(loss.name) if loss else None,
        is_dict,
        evaluates,
        declared.means == "summary" if declared else _sums_up(names, loss),
        bool(_PROSE.search(mask.lower())),
        sum(slot.words for slot in names) <= _MAX_NAME_WORDS and len(words_of(mask)) <= 12,
    )


def _with_header(mask: str, header: tuple[str, ...]) -> str:
    """Spells a table's row out as `name: value` fields. Empty if this is no row of that table."""
    cells = cells_of(mask.rstrip(" \2:")) if header else []
    if not cells or len(cells) != len(header) or not cells[0].startswith(VALUE):
        return ""
    row = " | ".join(f"{name}: {cell}" for name, cell in zip(header, cells, strict=True))
    return row + mask[len(mask.rstrip(" \2:")) :]


def _declaration_for(mask: str) -> tuple[Declaration | None, dict[int, tuple[str, str]]]:
    for declaration in cued_by(mask, templates=True):
        if (fields := declaration.fields_in(mask)) is not None:
            return declaration, fields
    return None, {}


def _is_talk(mask: str, names: list[Named], *, is_dict: bool) -> bool:
    """Whether it is prose, a quotation, settings, or a remark about an earlier reading."""
    if is_dict:
        # ms-swift ends its file by repeating all of it in one record.
        return ("}" not in mask[-200:] and "([" not in mask) or '"log_history":' in mask
    if _ONE_SETTING.fullmatch(mask) and _role_of(names[0], None)[0] is Role.COUNTER:
        return not is_step_key(names[0].name)  # As in `decay_itr: 5`.
    if _ASIDE.match(mask) or _LOOKS_BACK.search(names[0].gap) or lists_settings(mask):
        return True
    reading = next((n for n, slot in enumerate(names) if sureness(slot.name) is not None), None)
    head = names if reading is None else names[: reading + 1]
    text = VALUE.join(slot.gap for slot in head).lower() + VALUE if reading else mask.lower()
    wordy = any(slot.words > 2 * _MAX_NAME_WORDS for slot in head)
    return wordy or len(set(_PROSE.findall(text))) > 1 or bool(_QUOTES.search(text))


def _slots_from(
    names: list[Named],
    fields: dict[int, tuple[str, str]],
    declared: Declaration | None,
    *,
    evaluation: bool,
) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    labels: set[str] = set()
    for index, named in enumerate(names):
        name, unit = fields.get(index, (named.name, named.unit))
        if index in fields:
            role = (
                Role.COUNTER if name in _DECLARED_UNITS else _DECLARED_ROLES.get(name, Role.METRIC)
            )
            trust = Trust.DECLARED if role is Role.COUNTER else Trust.NONE
        elif declared and "nothing else" in declared.flags:
            role, trust = Role.IGNORED, Trust.NONE
        else:
            role, trust = _role_of(named, slots[-1] if slots else None)
        if role is Role.METRIC and (evaluation or named.evaluation):
            name = _as_evaluation(name, declared.prefix if declared else "eval_")
        if name in labels and role is Role.METRIC:
            role = Role.IGNORED
        label = name if name and name not in labels else f"#{index}"
        labels.add(label)
        if role is Role.STEP_SECONDS and not unit:
            unit = "ms" if "ms" in words_of(name) else "s"
        seconds = _SECONDS_IN.get(unit, 60.0) if unit in _TIME_UNITS else 0
        number, percent = named.kind == VALUE, unit == "%"
        slots.append(
            Slot(label, name, role, trust, named.out_of, named.mean, seconds, number, percent)
        )
    return tuple(slots)


def _as_evaluation(name: str, prefix: str) -> str:
    keeps = is_evaluation(name) or is_training(name) or common_name(name) == LEARNING_RATE
    return name if keeps else prefix + name.removesuffix(" value")


def _role_of(slot: Named, before: Slot | None) -> tuple[Role, Trust]:
    words = " ".join(words_of(slot.name))
    if slot.kind == CLOCK and slot.in_dict:
        role = Role.TIMESTAMP if words in _TIMESTAMPS else Role.IGNORED
        return (Role.ELAPSED if words == "elapsed time" else role), Trust.NONE
    if slot.kind != VALUE or slot.attached:
        return Role.IGNORED, Trust.NONE
    if _names_no_number(slot, words) and (trust := _trust_by_place(slot, before)) is not Trust.NONE:
        return Role.COUNTER, trust
    if not (slot.unit or slot.gap.endswith((" is ", " was "))) and not _NO_COUNTER.search(words):
        if re.search(r"(?:^| )(?:epochs?|ep)$|^e$|^epoch (?:num|id|idx)$", words):
            is_plan = words.endswith("epochs") and words != "epochs"
            return (Role.EPOCHS if is_plan else Role.EPOCH), Trust.NONE
        if (trust := _trust_by_name(words, slot.name)) is not Trust.NONE:
            return Role.COUNTER, trust
    return _other_role(slot, words), Trust.NONE


def _names_no_number(slot: Named, words: str) -> bool:
    """The words before `[5/100]` are a label, unless they name a counter."""
    is_bracketed = slot.out_of is not None and slot.gap.endswith("[") and not _COUNTS.search(words)
    return not slot.name or is_bracketed or bool(_LABEL.fullmatch(words))


def _trust_by_name(words: str, name: str) -> Trust:
    if name == "S":
        return Trust.STEP
    if _TOTAL.search(words):
        return Trust.NONE
    fitting = (
        trust for trust, last in _COUNTERS.items() if re.search(f"(?:^| )(?:{last})$", words)
    )
    trust = next(fitting, Trust.NONE)
    # There are many other kinds of batch, such as a `rollout batch`.
    is_other_batch = trust is Trust.BATCH and not subject_of(name).startswith(("batch", "mini"))
    return Trust.ROUND if is_other_batch else trust


def _trust_by_place(slot: Named, before: Slot | None) -> Trust:
    if slot.unit:
        return Trust.NONE
    if slot.out_of is not None:
        counts_hits = before is not None and "acc" in before.name.lower()
        return Trust.NONE if counts_hits else Trust.FRACTION
    follows = before is None or before.role in (Role.EPOCH, Role.COUNTER)
    return Trust.BARE if follows and not (slot.words or slot.in_dict) else Trust.NONE


def _other_role(slot: Named, words: str) -> Role:
    if _TOTAL.fullmatch(words):
        return Role.TOTAL
    if words in ("rank", "global rank", "local rank"):
        return Role.RANK
    if slot.in_dict and words in _TIMESTAMPS:
        return Role.TIMESTAMP
    if (found := _STEP_SECONDS.match(words)) and (slot.unit in _SECONDS_IN or found[1]):
        return Role.STEP_SECONDS
    is_remark = not slot.in_dict and (slot.words > _MAX_NAME_WORDS or _REMARK.search(words))
    return Role.IGNORED if not slot.name or is_remark or _NO_METRIC.match(words) else Role.METRIC


def _likeliest_loss(slots: tuple[Slot, ...]) -> Slot | None:
    metrics = {slot.name: slot for slot in slots if slot.role is Role.METRIC and not slot.seconds}
    names = common_names(tuple(metrics))
    if LOSS in names:
        return list(metrics.values())[names.index(LOSS)]
    ranked = [(sureness(name), slot) for name, slot in metrics.items() if not is_evaluation(name)]
    others = [
        (rank, slot) for rank, slot in ranked if (rank or 0) > Sureness.PART and not slot.is_percent
    ]
    return min(others, key=lambda pair: pair[0] or 0)[1] if others else None


def _only_evaluates(slots: tuple[Slot, ...]) -> bool:
    names = tuple(slot.name for slot in slots if slot.role is Role.METRIC)
    scores = [name for name in names if common_name(name) not in (EPOCH, LEARNING_RATE)]
    # A number that comes before an evaluation's loss may be a training loss by some other name.
    opens_with_one = bool(scores) and is_evaluation(scores[0])
    return opens_with_one and (EVAL_LOSS in common_names(names) or all(map(is_evaluation, scores)))


def _sums_up(names: list[Named], loss: Slot | None) -> bool:
    last = next((n for n, slot in enumerate(names) if loss and slot.name == loss.name), len(names))
    return any(_SUMS_UP.search(slot.gap) for slot in names[: last + 1])


def slot_words(template: Template) -> list[str]:
    """The text before each slot, and after the last."""
    return SLOT.split(template.mask)
