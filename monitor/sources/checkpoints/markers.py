"""Files beside a checkpoint that say whether its save is over."""

import os
import re

from monitor.sources.checkpoints.contents import Contents, read_start
from monitor.sources.checkpoints.verdict import COMPLETE, UNSURE, Shape, Verdict

_ROLLBACK_SECONDS = 60


def newest_named_in(marker: str, contents: Contents, step: int | None) -> Verdict:
    """For a marker that is rewritten after each save with that save's step or tag."""
    text, written = read_start(os.path.join(contents.folder, marker), 256)
    if text.strip() == os.fsencode(contents.name):
        return COMPLETE
    number = re.search(rb"\d{1,15}", text)
    if number is None or step is None:
        return UNSURE
    # A marker written well after the save was set back by hand, or by a resume from earlier.
    if int(number[0]) >= step or written > contents.modified + _ROLLBACK_SECONDS:
        return COMPLETE
    return Verdict(Shape.LACKING, f"{marker} still names step {int(number[0])}")
