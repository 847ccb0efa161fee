"""torch.distributed.checkpoint, as torchtitan and OLMo use it: `.metadata` is written last."""

import os
import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, Verdict, lacking

_OF_A_RANK = re.compile(r"(__\d+)(?:_\d+\.distcp|\.metadata)")


def claims(name: str, entries: Collection[str]) -> bool:
    return any(entry.endswith(".distcp") for entry in entries)


def judge(contents: Contents) -> Verdict:
    return judge_parts(contents)


def judge_parts(contents: Contents) -> Verdict:
    """Also for such folders inside a checkpoint of any other layout."""
    written = {n for n, piece in contents.pieces.items() if n.endswith(".metadata") and piece.size}
    folders = {os.path.dirname(name) for name in written}
    finished = {os.path.dirname(name) for name in written if _rank_of(name) is None}
    for name in sorted(contents.pieces):
        folder, rank = os.path.dirname(name), _rank_of(name)
        if not name.endswith(".distcp") or folder in finished:
            continue
        if folder not in folders:
            return lacking(os.path.join(folder, ".metadata"))
        # With `use_collectives=False`, each rank writes metadata of its own.
        if rank and (own := os.path.join(folder, f"{rank}.metadata")) not in written:
            return lacking(own)
    return COMPLETE


def _rank_of(name: str) -> str | None:
    match = _OF_A_RANK.fullmatch(os.path.basename(name))
    return match[1] if match else None
