"""NeMo puts `NAME-unfinished` beside a checkpoint, file or folder, until its save is over."""

import os

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, Shape, Verdict


def judge_parts(contents: Contents) -> Verdict:
    marker = contents.name.removesuffix(".ckpt").removesuffix("-EMA") + "-unfinished"
    if os.path.lexists(os.path.join(contents.folder, marker)):
        return Verdict(Shape.LACKING, f"{marker} is still there")
    return COMPLETE
