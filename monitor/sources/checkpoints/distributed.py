"""torch.distributed.checkpoint, as torchtitan and OLMo use it: `.metadata` is written last."""

import os
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, Verdict, lacking


def claims(name: str, entries: Collection[str]) -> bool:
    return any(entry.endswith(".distcp") for entry in entries)


def judge(contents: Contents) -> Verdict:
    return judge_parts(contents)


def judge_parts(contents: Contents) -> Verdict:
    """Also for such folders inside a checkpoint of any other layout."""
    with_data = {os.path.dirname(name) for name in contents.pieces if name.endswith(".distcp")}
    with_metadata = {
        os.path.dirname(name)
        for name, piece in contents.pieces.items()
        if name.endswith(".metadata") and piece.size
    }
    unfinished = sorted(with_data - with_metadata)
    return lacking(os.path.join(unfinished[0], ".metadata")) if unfinished else COMPLETE
