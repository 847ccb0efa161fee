"""What a job printed last, which may explain why no step is coming."""

import math
import re
import time
from itertools import dropwhile
from typing import NamedTuple

from monitor.formats.text.line import split_line
from monitor.model.files import FileKind
from monitor.pipeline.followed_file import FollowedFile

# Evaluations and saves are left out, since their usual lengths are learned.
_TASK = re.compile(
    r"(?i)\W*((?:generat|sampl|comput|calculat|load|download|upload|push|build|render|extract"
    r"|encod|index|cluster|merg|export|convert|prepar|compil|plott|visuali[sz])ing)\b"
)


class LastOutput(NamedTuple):
    age: float = math.inf
    """Seconds since a console log got its last line. A repeat is none."""
    line: str = ""
    is_new_task: bool = False


def last_output(files: list[FollowedFile]) -> LastOutput:
    logs = (file for file in files if file.kind is FileKind.LOG)
    newest = max(logs, key=lambda file: file.seen.modified, default=None)
    if newest is None or newest.source is None or not newest.source.recent_lines:
        return LastOutput()
    *earlier, last = (split_line(line).body for line in newest.source.recent_lines)
    age = math.inf if last in earlier else max(0.0, time.time() - newest.seen.modified)
    # Every rank may announce a task, but one that comes with each step is not new.
    task, before = _TASK.match(last), dropwhile(last.__eq__, reversed(earlier))
    return LastOutput(age, last, task is not None and all(task[1] not in line for line in before))
