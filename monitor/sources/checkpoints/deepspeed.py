"""DeepSpeed's and GPT-NeoX's `global_stepN`: files by rank, then the marker `latest` beside it."""

import os
import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.markers import newest_named_in
from monitor.sources.checkpoints.names import folder_step
from monitor.sources.checkpoints.verdict import COMPLETE, Verdict, lacking

_NAME = re.compile(r"global_step\d+")
_STATES = ("model_states.pt", "optim_states.pt")
_OPTIMIZER_SHARD = re.compile(r"(.*zero_pp_rank_)(\d{1,6})(_mp_rank_\d+_optim_states\.pt)")


def claims(name: str, entries: Collection[str]) -> bool:
    if not entries:
        return _NAME.fullmatch(name) is not None
    return any(entry.endswith(_STATES) for entry in entries)


def judge(contents: Contents) -> Verdict:
    return newest_named_in("latest", contents, folder_step(contents.name))


def judge_parts(contents: Contents) -> Verdict:
    """Also for the DeepSpeed folder inside a Trainer's or Lightning's checkpoint."""
    shards = [match for name in contents.pieces if (match := _OPTIMIZER_SHARD.fullmatch(name))]
    if not any(int(shard[2]) == 0 for shard in shards):
        # Nodes that save to their own disks each hold a later stretch of the ranks.
        return COMPLETE
    for shard in shards:
        before = f"{shard[1]}{int(shard[2]) - 1}{shard[3]}"
        if int(shard[2]) and before not in contents.pieces:
            return lacking(before)
    if not any(name.endswith("model_states.pt") for name in contents.pieces):
        return lacking(os.path.join(os.path.dirname(shards[0][0]), "mp_rank_00_model_states.pt"))
    return COMPLETE
