"""Megatron's `iter_0001000`, which is done once the tracker file beside it has reached it."""

import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.markers import newest_named_in
from monitor.sources.checkpoints.names import folder_step
from monitor.sources.checkpoints.verdict import Verdict, lacking

_NAME = re.compile(r"iter_\d{7,}")


def claims(name: str, entries: Collection[str]) -> bool:
    return _NAME.fullmatch(name) is not None


def judge(contents: Contents) -> Verdict:
    if not contents.weights():
        return lacking("model_optim_rng.pt")
    step = folder_step(contents.name)
    return newest_named_in("latest_checkpointed_iteration.txt", contents, step)
