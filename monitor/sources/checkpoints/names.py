"""What the name of a checkpoint says."""

import re

_STAGED = re.compile(r"^tmp-(?=checkpoint-)|(?<=\d)[-._]tmp$|\.orbax-checkpoint-tmp.*")
_STATED_STEP = re.compile(
    r"(?:(?<![a-z])(?:(?:global_?)?steps?|iters?|iteration|updates?)[-_=]?|-ba)(\d{1,15})(?!\d)",
    re.IGNORECASE,
)
_BARE_STEP = re.compile(r"(?:(?:checkpoint|ckpt)[-_])?(\d{1,15})", re.IGNORECASE)


def final_name(name: str) -> str:
    """The name that a save will have once it is renamed from its temporary one."""
    return _STAGED.sub("", name) or name


def stated_step(name: str) -> int | None:
    match = _STATED_STEP.search(name)
    return int(match[1]) if match else None


def folder_step(name: str) -> int | None:
    match = _BARE_STEP.fullmatch(name)
    return int(match[1]) if match else stated_step(name)
