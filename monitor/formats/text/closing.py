"""Words that a script may end with, such as `Done!` or its first result on the test set.

Scripts print the same words between stages, so only tracking can tell whether they were the last.
"""

import re

from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.masking import masked
from monitor.model.events import Closing

CUES = ("done", "finish", "complete", "final", "elapsed", "total ", "execution ", "wandb: ", "最终")
"""One of these is in every such line, unless it holds a reading's cue."""

_CLOSES = re.compile(
    r"(?i)^.{0,40}?(?:\b(?:done|finish(?:ed)?|completed?|final)\b|最终"
    r"|\b(?:end|stop)\w* train|\btrain\w* (?:end|stop|succe))"
    r"|^\W*(?:test[ _][\w ]{1,20}[:= ]+[\d\0]|elapsed time|time elapsed)"
    r"|^\W*(?:execution|total) (?:\w+ )?time"
    r"|^wandb: (?:synced|find logs)"
)
_OF_ONE_PART = re.compile(
    r"(?i)(?:epoch|step|iter|batch|episode|round|stage|phase)\w*\W{0,3}\0|[\0%] ?(?:done|complete)"
    r"|load|data|prepar|compil|warm|sampl|cach|init|warn|restor"
    r"|(?:val|sav|batch)\w* (?:done|finish|complete)|(?:done|finished) (?:\w+ )?(?:e?val|sav)"
)
_NOT_YET = re.compile(
    r"(?i)\b(?:not|never|cannot|fail\w*|error|abort\w*|wait\w*|until|before|will|eta|estimated"
    r"|remaining|to (?:finish|complete))\b|n't"
)
_MAX_CHARS = 300


def read(line: Line, log: Log) -> bool:
    """Whether it is such a line."""
    if len(line.body) > _MAX_CHARS or "%|" in line.body or not _CLOSES.search(line.body):
        return False
    words = masked(line.body)[0]
    is_other = _OF_ONE_PART.search(words) or _NOT_YET.search(words)
    is_closing = bool(_CLOSES.search(words) and not is_other)
    if is_closing and log.moves:
        log.send(Closing(words), line)
    return is_closing
