"""Files beside a checkpoint that say whether its save is over."""

import os
import re

from monitor.sources.checkpoints.contents import Contents, read_start
from monitor.sources.checkpoints.names import folder_step
from monitor.sources.checkpoints.verdict import COMPLETE, UNSURE, Shape, Verdict

_ROLLBACK_SECONDS = 60


def newest_named_in(marker: str, contents: Contents, step: int | None) -> Verdict:
    """For a marker that is rewritten after each save with that save's step or tag."""
    text, written = read_start(os.path.join(contents.folder, marker), 256)
    tag = os.fsdecode(text.strip())
    if tag == contents.name:
        return COMPLETE
    named = folder_step(tag)
    if named is None or step is None:
        return UNSURE
    # A marker written well after the save was set back by hand, or by a resume from earlier.
    if named >= step or written > contents.modified + _ROLLBACK_SECONDS:
        return COMPLETE
    # A tag is free text, and its step may restart: `epoch2_step10` comes after `epoch1_step50`.
    pairs = zip(_numbers(tag), _numbers(contents.name), strict=False)
    if any(theirs > ours for theirs, ours in pairs):
        return UNSURE
    return Verdict(Shape.LACKING, f"{marker} still names step {named}")


def _numbers(tag: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", tag)]
