"""Lightning's `epoch=3-step=2000.ckpt` as a folder, which DeepSpeed, FSDP and NeMo make of it."""

import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, UNSURE, Verdict

_NEMO_NAME = re.compile(r"\bstep=\d")


def claims(name: str, entries: Collection[str]) -> bool:
    return name.endswith(".ckpt") or (
        _NEMO_NAME.search(name) is not None and ("weights" in entries or "context" in entries)
    )


def judge(contents: Contents) -> Verdict:
    done = any(name == "latest" or name.endswith(".metadata") for name in contents.pieces)
    return COMPLETE if done else UNSURE
