"""What the names of two files say about whether one job wrote both. Keys are `layout.job_key`'s."""

import re
from collections.abc import Set
from datetime import datetime, timedelta
from enum import IntEnum
from functools import lru_cache

from monitor.grouping import layout

_ROLE = re.compile(
    r"config|cfg|conf|args|h?params|settings|metrics?|results?|history|stats|scalars|progress"
    r"|loss(es)?|logs?|train(ing)?|val(id(ation)?)?|eval|test"
)
_CHORE = re.compile(
    layout.WHOLE_WORD
    % "pip|conda|install|setup|build|download|eval|infer(ence)?|tensorboard|jupyter"
)
_TIMESTAMP = re.compile(r"\d{4}[-_]?\d\d[-_]?\d\d[-_t /]?\d\d[-:_]?\d\d([-:_]?\d\d)?")
_VERSION = re.compile(r"(?<=/)(version_\d+|(job[-_]?)?\d{6,9}(?<!000))$")
_SEQUEL_WORD = re.compile(
    r"(?<![a-z])(resumed?|cont(inued?|d)?|restart(ed)?|retry|part)(_?(from_?)?\d+)?(?![a-z])"
)
_JOB = re.compile(r"job (?P<number>\d+)(?P<task>_\d+)? ?(?P<name>.*)")
# The 17 of `loop-17` may be a job's id or a count of launches. The 17 of `seed-17` is neither.
_NUMBERED = re.compile(r"(?P<name>.*?)_?(?P<number>\d+)(?P<task>)")
_SWEEP_NAME = re.compile(r"(.*_)?(seed|s|fold|split|trial|task|shard|exp|lr|bs|wd|rank|r)|.*\d")
_COPY_BEGAN = "copy %Y%m%d_%H%M%S"
_DIGITS = re.compile(r"\d+")


class Succession(IntEnum):
    """How well a log's name fits the launch after another log's."""

    EXCLUDED = 0
    """They are two jobs of a sweep, or their numbers run the wrong way."""
    UNRELATED = 1
    NEXT_NUMBER = 2
    """The name is the same but for a later number: the next launch, or just the next job."""
    SEQUEL = 3
    """`resume` after any log, `bert_part2` after `bert`, or the same name with another date."""


@lru_cache(maxsize=8192)
def succession(earlier_key: str, key: str) -> Succession:
    plain, earlier_plain = (_SEQUEL_WORD.sub("", each).strip("_") for each in (key, earlier_key))
    are_dated = layout.is_dated(plain) and layout.is_dated(earlier_plain)
    is_same_name = _TIMESTAMP.sub("", plain) == _TIMESTAMP.sub("", earlier_plain)
    if are_dated or is_same_name or (plain != key and layout.is_generic(plain)):
        return Succession.SEQUEL
    earlier_name, earlier_number, earlier_task = name_and_number(earlier_key)
    name, number, task = name_and_number(key)
    is_comparable = name == earlier_name or layout.has_job_id(key) & layout.has_job_id(earlier_key)
    if task != earlier_task or (is_comparable and number < earlier_number):
        return Succession.EXCLUDED
    if _SEQUEL_WORD.sub("", name).strip("_") == earlier_name:
        is_of_a_sweep = not layout.has_job_id(key) and _SWEEP_NAME.fullmatch(name)
        return Succession.EXCLUDED if is_of_a_sweep else Succession.NEXT_NUMBER
    is_rival = are_rivals(subjects(earlier_name), subjects(name))
    return Succession.EXCLUDED if is_rival else Succession.UNRELATED


def name_and_number(key: str) -> tuple[str, int, str]:
    """The job's name, its number or 0, and the `_3` of an array's task."""
    found = _JOB.fullmatch(key) or _NUMBERED.fullmatch(key)
    return (found["name"], int(found["number"]), found["task"] or "") if found else (key, 0, "")


def are_partners(one_key: str, other_key: str) -> bool:
    """`bert_123456.out` goes with `error_123456.err`, but not with `gpt_123456.out`."""
    shorter, longer = sorted((one_key, other_key), key=len)
    return shorter == longer or (layout.has_job_id(shorter) and longer.startswith(f"{shorter} "))


def is_named_for(key: str, job_key: str) -> bool:
    """`bert_48121.log` is, for `bert_48121.err` or `slurm-48121.out` but not `gpt_48121.out`."""
    _, number, *name = job_key.split(" ")
    return key.endswith(number) and all(each in key for each in name)


def began_apart(one_key: str, other_key: str) -> bool:
    """W&B dates its copy of each launch. Ranks that keep a copy each start within a minute."""
    try:
        one, other = (datetime.strptime(key[:20], _COPY_BEGAN) for key in (one_key, other_key))
    except ValueError:
        return False
    return abs(one - other) > timedelta(minutes=1)


def are_process_ranks(ranks: Set[int | None]) -> bool:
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
    """Subjects such as `seed1` and `seed2` are numbered to tell jobs apart."""
    shapes = [{_DIGITS.sub("", subject) for subject in each} for each in (one, other)]
    return one.isdisjoint(other) and bool(shapes[0] & shapes[1] - {""})


def is_a_chore(key: str) -> bool:
    """The name says that this is the log of something other than training."""
    return _CHORE.search(key) is not None


def undated(folder: str) -> str:
    """The same for the folders that are dated, numbered or named for a job id at each launch."""
    return _TIMESTAMP.sub("", _VERSION.sub("", folder))


def ends_in_a_time(folder: str) -> bool:
    return any(found.end() == len(folder) for found in _TIMESTAMP.finditer(folder))


def share_a_place(folders: list[str], others: list[str]) -> bool:
    return not set(map(undated, folders)).isdisjoint(map(undated, others))
