"""Checkpoints that are one file: Lightning's, nanoGPT's, fairseq's, and hand-written loops'."""

import re

from monitor.sources.checkpoints.names import stated_step

_SUFFIX = re.compile(r"\.(?:ckpt|pt|pth|pth\.tar|safetensors|bin|keras|h5|pdparams)$")
_CHECKPOINT = re.compile(
    r"checkpoint|ckpt|snapshot|(?<![a-z])(?:step|iter|iteration|epoch|ep)[-_=]?\d"
    r"|(?<![a-z])(?:last|latest|best)(?![a-z])|^model[-_]?\d+$",
    re.IGNORECASE,
)
_PIECE = re.compile(
    r"optim|scheduler|rng|scaler|-of-\d|rank[-_]?0*[1-9]|shard[-_]?0*[1-9]|-EMA$", re.IGNORECASE
)
_FAIRSEQ = re.compile(r"checkpoint_\d+_(\d{1,15})")
# A small bare number is as likely to count epochs.
_BARE_STEP = re.compile(r"(?:checkpoint|ckpt|model)[-_]0*([1-9]\d{2,14})", re.IGNORECASE)


def claims(name: str) -> bool:
    stem = _SUFFIX.sub("", name)
    if stem == name or name.startswith(".") or _PIECE.search(stem):
        return False
    return name.endswith(".ckpt") or _CHECKPOINT.search(stem) is not None


def step_of(name: str) -> int | None:
    stem = _SUFFIX.sub("", name)
    match = _FAIRSEQ.fullmatch(stem) or _BARE_STEP.fullmatch(stem)
    return int(match[1]) if match else stated_step(stem)
