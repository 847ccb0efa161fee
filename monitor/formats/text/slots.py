"""A first guess at the role of each slot, from its name or from a declaration."""

import re
from enum import Enum, IntEnum, auto

from msgspec import Struct

from monitor.formats.names import (
    common_name,
    is_evaluation,
    is_step_key,
    is_training,
    loss_kind,
    subject_of,
    words_of,
)
from monitor.formats.text.declarations import Declaration
from monitor.formats.text.masking import CLOCK, VALUE
from monitor.formats.text.naming import NamedSlot
from monitor.model.events import Unit
from monitor.model.values import LEARNING_RATE

MAX_NAME_WORDS = 6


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
    Trust.GLOBAL: r"(?:global|g|total|optim\w*|opt|update) ?(?:step|iter|iteration)"
    r"|num (?:of )?updates|(?:global|current|completed|env|time) ?steps|update",
    Trust.STEP: r"step|step (?:num|id|idx|no|count)",
    Trust.ITERATION: r"iter|iteration|iter num|itr?|tick|upd",
    Trust.PLURAL: r"steps|iters|iterations|updates",
    Trust.BATCH: r"(?:mini ?)?batch(?:es| i| id\w?| num| index| no)?",
    Trust.ROUND: r"episodes?|round|generation|gen|cycle|loop",
}
_INITIALS = {"S": Trust.STEP, "B": Trust.BATCH}
"""As in `E2 S300` and `E2 B7/50`."""
_NO_COUNTER = re.compile(
    r"\b(?:per|max|min|warmup|num(?! updates)|number|every|time(?! ?steps)|ms|s|secs?|save"
    r"|log|logging|accum\w*|skipped|micro|start|remaining|sampling|inference|size|decay|n|best|timing|timer"
    r"|len|length|(?:avg|mean|episode|ep|eval|test)(?= steps)|number of) \w+$|(?:loss|acc\w*) \w+$"
)
_COUNTS = re.compile(rf"\b(?:epochs?|ep|e|{'|'.join(_COUNTERS.values())})$")
_OWN_BATCH = re.compile(r"(?:cur\w* )?(?:batch|mini)")
_LABEL = re.compile(r"(?:train|val|test|eval|progress)[a-z]*(?: set| results?| progress)?")
_TOTAL = re.compile(r"(?:total|max|num) (?:steps|iters|iterations|batches)$")
_REMARK = re.compile(
    r"\b(?:best|improv\w*|final|lowest|previous|decreased|increased|from|threshold|patience"
    r"|expected|should|initial|saving|saved)\b"
)
_NO_METRIC = re.compile(
    r"(?:eta|etc|remaining|(?:remaining|estimated) time|time (?:left|remaining)|pid|seed|v num"
    r"|percentage|node|host|gpu|device|cuda|worker|fold|job|job id|line|port|min"
    r"|world size)$"
)
_GAMES = re.compile(r"(?i)(?:eval_)?(?:win|draw|tie)s?")
"""A `loss` that follows one of these is a count of games lost."""
_STEP_SECONDS = re.compile(
    r"dt$|(?:step|iter) time$|step avg$|(?:elapsed )?time per iteration( m?s)$"
)
_TIMESTAMPS = ("timestamp", "time", "wall time", "datetime", "ts", "date", "asctime")
_SECONDS_IN = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6}
_TIME_UNITS = frozenset({*_SECONDS_IN, "m", "min", "mins", "minutes", "h", "hours"})
DECLARED_UNITS = {"step": Unit.STEP, "batch": Unit.BATCH, "counter": Unit.STEP_OR_BATCH}
_DECLARED_ROLES = dict.fromkeys(DECLARED_UNITS, Role.COUNTER) | {
    "_": Role.IGNORED,
    "epoch": Role.EPOCH,
    "epochs": Role.EPOCHS,
    "total": Role.TOTAL,
    "step_seconds": Role.STEP_SECONDS,
    "skips_so_far": Role.SKIPS_SO_FAR,
}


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


def slots_from(
    names: list[NamedSlot],
    fields: dict[int, tuple[str, str]],
    declared: Declaration | None,
    *,
    evaluation: bool,
) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    labels: set[str] = set()
    before = None
    for index, named in enumerate(names):
        name, unit = fields.get(index, (named.name, named.unit))
        if index in fields:
            role = _DECLARED_ROLES.get(name, Role.METRIC)
            trust = Trust.DECLARED if role is Role.COUNTER else Trust.NONE
        elif declared and "nothing else" in declared.flags:
            role, trust = Role.IGNORED, Trust.NONE
        else:
            role, trust = role_of(named, before)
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
        before = before if named.attached else slots[-1]
    return tuple(slots)


def _as_evaluation(name: str, prefix: str) -> str:
    keeps = is_evaluation(name) or is_training(name) or common_name(name) == LEARNING_RATE
    return name if keeps else prefix + name.removesuffix(" value")


def role_of(slot: NamedSlot, before: Slot | None) -> tuple[Role, Trust]:
    words = " ".join(words_of(slot.name))
    if slot.kind == CLOCK and slot.in_dict:
        role = Role.TIMESTAMP if words in _TIMESTAMPS else Role.IGNORED
        return (Role.ELAPSED if words == "elapsed time" else role), Trust.NONE
    if slot.kind != VALUE or slot.attached:
        return Role.IGNORED, Trust.NONE
    if _names_no_number(slot, words) and (trust := _trust_by_place(slot, before)) is not Trust.NONE:
        return Role.COUNTER, trust
    is_setting = _NO_COUNTER.search(words) and slot.name.lower() != "start epoch"
    # As in `recon_loss_total_step` and `Loss (last batch)`.
    is_a_loss = (" " not in slot.name or slot.name.endswith(")")) and loss_kind(slot.name)
    if not (is_setting or is_a_loss or slot.unit or slot.gap.endswith((" is ", " was "))):
        if re.search(r"(?:^| )(?:epochs?|ep)$|^e$|^epoch (?:num|id|idx)$", words):
            is_plan = words.endswith("epochs") and words != "epochs"
            return (Role.EPOCHS if is_plan else Role.EPOCH), Trust.NONE
        if (trust := _trust_by_name(words, slot)) is not Trust.NONE:
            return Role.COUNTER, trust
    is_a_tally = slot.unit == "%" or words == "losses"
    if is_a_tally and before is not None and _GAMES.fullmatch(before.name) and "loss" in words:
        return Role.IGNORED, Trust.NONE
    return _other_role(slot, words), Trust.NONE


def _names_no_number(slot: NamedSlot, words: str) -> bool:
    """The words before `[5/100]` are a label, unless they name a counter."""
    is_bracketed = slot.out_of is not None and slot.gap.endswith("[") and not _COUNTS.search(words)
    return not slot.name or is_bracketed or bool(_LABEL.fullmatch(words))


def _trust_by_name(words: str, slot: NamedSlot) -> Trust:
    if slot.name in _INITIALS and slot.gap.endswith(slot.name):
        return _INITIALS[slot.name]
    if _TOTAL.search(words):
        return Trust.GLOBAL if is_step_key(slot.name) else Trust.NONE
    fitting = (trust for trust, end in _COUNTERS.items() if re.search(f"(?:^| )(?:{end})$", words))
    trust = next(fitting, Trust.NONE)
    # There are many other kinds of batch, such as a `rollout batch`.
    is_other_batch = trust is Trust.BATCH and not _OWN_BATCH.match(subject_of(slot.name))
    is_an_amount = words.endswith("batches") and slot.out_of is None
    return Trust.ROUND if is_other_batch or is_an_amount else trust


def _trust_by_place(slot: NamedSlot, before: Slot | None) -> Trust:
    if slot.unit:
        return Trust.NONE
    if slot.out_of is not None:
        counts_hits = before is not None and "acc" in before.name.lower()
        return Trust.NONE if counts_hits else Trust.FRACTION
    follows = before is None or before.role in (Role.EPOCH, Role.COUNTER)
    return Trust.BARE if follows and not (slot.words or slot.in_dict) else Trust.NONE


def _other_role(slot: NamedSlot, words: str) -> Role:
    if _TOTAL.fullmatch(words):
        return Role.TOTAL
    if words in ("rank", "global rank", "local rank"):
        return Role.RANK
    if slot.in_dict and words in _TIMESTAMPS:
        return Role.TIMESTAMP
    if (found := _STEP_SECONDS.match(words)) and (slot.unit in _SECONDS_IN or found[1]):
        return Role.STEP_SECONDS
    is_remark = not slot.in_dict and (slot.words > MAX_NAME_WORDS or _REMARK.search(words))
    is_junk = _NO_METRIC.match(words) or slot.name in ("", "d", "h", "m", "s")
    return Role.IGNORED if is_remark or is_junk else Role.METRIC
