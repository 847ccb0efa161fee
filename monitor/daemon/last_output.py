"""What a job printed last, which may explain why no step is coming."""

import math
import re
import time
from itertools import dropwhile
from typing import NamedTuple

from monitor.formats.text.line import split_line
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.pipeline.followed_file import FollowedFile

# The lengths of evaluations and saves are learned, and loading data is where jobs often hang.
_TASK = re.compile(
    r"(?i)\W*((?:generat|sampl|comput|calculat|upload|push|build|render|extract"
    r"|encod|index|cluster|merg|export|convert|compil|plott|visuali[sz])ing)\b"
)


class LastOutput(NamedTuple):
    age: float = math.inf
    """Seconds since a console log got its last line. A repeat is none."""
    line: str = ""
    is_new_task: bool = False


def last_output(files: list[FollowedFile], silence: float) -> LastOutput:
    """The run last moved `silence` seconds ago, perhaps in another file."""
    logs = (file for file in files if file.kind is FileKind.LOG)
    newest = max(logs, key=lambda file: file.seen.modified, default=None)
    if newest is None or newest.source is None or not newest.source.recent_lines:
        return LastOutput()
    *earlier, last = (split_line(line).body for line in newest.source.recent_lines)
    age = max(0.0, time.time() - newest.seen.modified)
    # Every rank may announce a task, but one that comes with each step is not new.
    task, before = _TASK.match(last), dropwhile(last.__eq__, reversed(earlier))
    is_new = task is not None and all(task[1] not in line for line in before)
    is_open = age <= silence + FLUSH_SECONDS
    return LastOutput(math.inf if last in earlier else age, last, is_new and is_open)
