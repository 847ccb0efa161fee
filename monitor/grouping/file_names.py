"""What the names of two files say of whether one job wrote both. Keys are `layout.job_key`'s."""

import re
from collections.abc import Set
from functools import lru_cache

from monitor.grouping import layout

_ROLE = re.compile(
    r"config|cfg|conf|args|h?params|settings|metrics?|results?|history|stats|scalars|progress"
    r"|loss(es)?|logs?|train(ing)?|val(id(ation)?)?|eval|test"
)
_TIMESTAMP = re.compile(r"\d{4}[-_]?\d\d[-_]?\d\d[-_t /]?\d\d[-:_]?\d\d([-:_]?\d\d)?")
_VERSION = re.compile(r"(?<=/)version_\d+$")
_GOING_ON = re.compile(
    r"(?<![a-z])(resumed?|cont(inued?|d)?|restart(ed)?|retry|part)(_?(from_?)?\d+)?(?![a-z])"
)
_COUNT = re.compile(r"^([a-z]+)[ _]?\d+")
_DIGITS = re.compile(r"\d+")


def are_partners(one_key: str, other_key: str) -> bool:
    """`bert_123456.out` goes with `error_123456.err`, but not with `gpt_123456.out`."""
    shorter, longer = sorted((one_key, other_key), key=len)
    return shorter == longer or (shorter.startswith("job ") and longer.startswith(f"{shorter} "))


def number_processes(ranks: Set[int | None]) -> bool:
    """Processes count up from 0, whose file may have no number. A LoRA's rank is 4, 8 or 16."""
    if 0 in ranks or ranks >= {None, 1}:
        return True
    return any(rank is not None and ranks >= {rank + 1, rank + 2} for rank in ranks)


@lru_cache(maxsize=8192)
def subjects(key: str, rank: int | None = None) -> frozenset[str]:
    """What a name is about, less its role: `seed1`, for `config_seed1` and `train_seed_1`."""
    sort, _, rest = key.partition(" ")
    if sort == "job" and rest:
        number, _, name = rest.partition(" ")
        return subjects(number) | subjects(name) | subjects(f"{name}_{number}")
    if sort == "copy" and rest:
        return frozenset([sort + "".join(_DIGITS.findall(rest))])
    words = [] if layout.is_dated(key) else re.split(r"[-_. ]+", key.lower())
    subject = "".join(word for word in words if not _ROLE.fullmatch(word))
    return frozenset([subject if rank is None else f"{subject}rank{rank}"]) - {""}


def are_rivals(one: Set[str], other: Set[str]) -> bool:
    """Subjects such as `seed1` and `seed2`, which are numbered to tell jobs apart."""
    shapes = [{_DIGITS.sub("", subject) for subject in each} for each in (one, other)]
    return one.isdisjoint(other) and bool(shapes[0] & shapes[1] - {""})


def _same_but_for_time(one: str, other: str) -> bool:
    """Keys or folders that are named for the moment of each launch."""
    if layout.is_dated(one) and layout.is_dated(other):
        return True
    return _TIMESTAMP.sub("", one) == _TIMESTAMP.sub("", other)


def are_of_successive_launches(one_folder: str, other_folder: str) -> bool:
    """The same folder, or two that a trainer dates or numbers anew at each launch."""
    return _same_but_for_time(_VERSION.sub("", one_folder), _VERSION.sub("", other_folder))


def is_named_as_sequel(earlier_key: str, key: str) -> bool:
    """`resume` after any log; `bert_resumed` after `bert`; or the same name with another date."""
    plain, earlier = (_GOING_ON.sub("", each).strip("_") for each in (key, earlier_key))
    return _same_but_for_time(plain, earlier) or (plain != key and layout.is_bland(plain))


def may_follow(earlier_key: str, key: str) -> bool:
    """Also `train2` after `train`, or another job number: the next launch, or just the next job."""
    earlier, later = (_COUNT.sub(r"\1", each) for each in (earlier_key, key))
    is_counted = earlier == later and (key.startswith("job ") or layout.is_bland(later))
    return is_counted or is_named_as_sequel(earlier_key, key)
