"""Which slot of a template holds what, once the learner has had its say."""

from functools import lru_cache

from msgspec import Struct

from monitor.formats.names import (
    Sureness,
    common_names,
    is_discriminators_loss,
    is_evaluation,
    reward_rank,
    second_names,
    subject_of,
    sureness,
    words_of,
)
from monitor.formats.text.slots import Role, Trust
from monitor.formats.text.template import Template
from monitor.model.events import Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS, LOSS_SCALE, REWARD

NO_SLOT = ""
_RANK_OF_A_SCORE = 99
SKIPS = "number of skipped iterations"
"""Megatron's count of the steps that overflowed since its last line."""


class Choice(Struct, frozen=True, omit_defaults=True):
    """What the evidence has settled, as the labels of slots. None leaves it to their names."""

    counter: str | None = None
    epoch: str | None = None
    loss: str | None = None
    rank: str | None = None
    has_total: bool = True
    has_scale: bool = False
    """A plain `scale` began as a loss scale does."""


_BY_NAMES = Choice()


class Roles(Struct, frozen=True):
    """Each number is the index of a slot."""

    metrics: dict[str, int]
    counter: int | None = None
    size: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    unit: Unit = Unit.STEP_OR_BATCH
    trust: Trust = Trust.NONE
    rank: int | None = None
    reward_rank: int | None = None


@lru_cache(maxsize=1024)
def roles_of(template: Template, choice: Choice = _BY_NAMES, loss_subject: str = "-") -> Roles:
    """`loss_subject` is what the training loss measures: `rmse_val` pairs with `rmse_trn`."""
    slots = template.slots
    labelled = {slot.label: index for index, slot in enumerate(slots)}
    counter, epoch = _guess_counters(template, template.by_role.get(Role.EPOCH))
    if choice.counter is not None:
        counter = labelled.get(choice.counter)
    if choice.epoch is not None:
        epoch = labelled.get(choice.epoch)
    size = slots[counter].out_of if counter is not None else None
    epochs = slots[epoch].out_of if epoch is not None else None
    total = template.by_role.get(Role.TOTAL) if choice.has_total and counter is not None else None
    trust = Trust.NONE if counter is None else min(slots[counter].trust, Trust.BARE)
    if counter is not None and slots[counter].role is Role.TOTAL:
        trust = Trust.GLOBAL
    is_global = (
        trust is Trust.GLOBAL
        or (trust is Trust.ROUND and size is not None and epoch is None)
        or (total is not None and size is None and epoch is None)
    )
    metrics = _metrics(template, choice, loss_subject, taken=(counter, epoch))
    # In `step 7/900 | loss 2.1 | epoch 1`, the epoch is only one more figure.
    if size and epoch and trust <= Trust.STEP and size < metrics.get(LOSS, 0) < epoch:
        is_global = True
    if epoch is not None:
        metrics[EPOCH] = epoch
    rank = reward_rank(slots[metrics[REWARD]].name) if REWARD in metrics else None
    score = next((slot for name, slot in metrics.items() if "score" in words_of(name)), None)
    if rank is None and score and counter is not None and "episode" in slots[counter].name.lower():
        metrics[REWARD], rank = score, _RANK_OF_A_SCORE
    return Roles(
        metrics,
        counter,
        total if size is None and total != counter else size,
        epoch,
        template.by_role.get(Role.EPOCHS) if epochs in (None, counter) else epochs,
        template.unit or (Unit.STEP if is_global else Unit.STEP_OR_BATCH),
        trust,
        labelled.get(choice.rank or NO_SLOT, template.by_role.get(Role.RANK)),
        rank,
    )


def _guess_counters(template: Template, epoch: int | None) -> tuple[int | None, int | None]:
    """The counter and the epoch, by their names and places."""
    slots = template.slots
    counters = [index for index, slot in enumerate(slots) if slot.role is Role.COUNTER]
    if template.bar or not counters:
        return None, epoch
    counter = min(counters, key=lambda index: (slots[index].trust, "num" not in slots[index].name))
    if epoch is None and len(counters) > 1 and slots[0].trust in (Trust.FRACTION, Trust.BARE):
        # Two numbers that open a line, as in `[1/25][100/1583]`, are the epoch and the batch.
        second = slots[counters[1]]
        is_next = all(slot.role is not Role.METRIC for slot in slots[: counters[1]])
        if is_next and (not second.name or (slots[0].out_of and second.out_of)):
            return counters[1], 0
    return counter, epoch


def _metrics(
    template: Template, choice: Choice, loss_subject: str, taken: tuple[int | None, ...]
) -> dict[str, int]:
    printed = {
        slot.name: index
        for index, slot in enumerate(template.slots)
        if (slot.role is Role.METRIC or slot.trust is Trust.ROUND) and index not in taken
    }
    metrics = {}
    for name, (key, index) in zip(common_names(tuple(printed)), printed.items(), strict=True):
        if name != LOSS:
            metrics[LOSS_SCALE if choice.has_scale and key.lower() == "scale" else name] = index
        elif key != LOSS:
            metrics[key] = index
    for name, key in second_names(tuple(printed)).items():
        metrics.setdefault(name, printed[key])
    label = template.loss if choice.loss is None else choice.loss
    for index, slot in enumerate(template.slots):
        if slot.label == label:
            is_called_loss = sureness(slot.name) in (Sureness.WHOLE, Sureness.PART)
            if is_called_loss and not is_discriminators_loss(slot.name):
                metrics.pop(slot.name, None)
            metrics[LOSS], loss_subject = index, subject_of(slot.name)
        elif slot.mean is not None and template.slots[slot.mean].is_percent and "mem" in slot.name:
            metrics[f"{slot.name}_percent"] = slot.mean
    for key, index in printed.items():
        if is_evaluation(key) and (subject_of(key) == loss_subject or _is_likelihood(key)):
            metrics.setdefault(EVAL_LOSS, index)
    return metrics


def _is_likelihood(key: str) -> bool:
    """A cross-entropy is an evaluation's loss, while its `mse` may be just one of its scores."""
    return sureness(key) is Sureness.FORMULA and not {"mse", "rmse"}.intersection(words_of(key))
