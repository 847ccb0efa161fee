"""What a file's name and its first bytes suggest, before its text is looked at."""

import re
from enum import Enum, auto
from pathlib import PurePath


class Hint(Enum):
    NONE = auto()
    LOG = auto()
    DOCUMENT = auto()
    EVENTS = auto()
    DATA = auto()
    CODE_OR_PROSE = auto()
    """Its author may quote a log in it."""


_NEVER_READ = {
    "one of W&B's own files": r"debug-(?:internal|core|cli).*\.log|wandb-(?:metadata|summary)\.json"
    r"|wandb/(?:[^/]+/){0,2}debug\.log",
    "a tokenizer's file": r"(?:merges|vocab)\.(?:txt|json|bpe)|tokenizer\.json",
    "source code or prose": r"(?:readme|changelog)(?:\.\w+)?|[^/]*\.ipynb",
}
_SIGNATURES = {
    "weights or an archive": rb"PK\x03\x04|\x80[\x02-\x05]|GGUF|\x89HDF|(?s:.{4})\0\0\0\0\{\"",
    "a data set": rb"PAR1|ARROW1|\xff\xff\xff\xff|\x93NUMPY|MMIDIDX|SQLite format 3",
    "a picture or a PDF": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|%PDF-",
    "compressed: only gzip is read": rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY",
    "one of W&B's own files": rb":W&B|.{0,200}\[wandb_(?:setup|init)\.py:\w+\(\):\d+\]",
}
_HINTS = (
    (Hint.EVENTS, r".*tfevents.*"),
    (Hint.CODE_OR_PROSE, r".*\.(?:py|sh|sbatch|slurm|mdx?|rst|tex|html?|xml)"),
    (Hint.DATA, r".*\.(?:jsonl|ndjson|log\.json|csv|tsv|pt|pth|bin|pkl)"),
    (Hint.DOCUMENT, r".*\.(?:json[c5]?|ya?ml|toml)"),
    (Hint.LOG, r".*\.(?:log|out|err|stdout|stderr|[oe]\d+)(?:[.-][\d.-]+|\.txt|\.rank\d+)?"),
    (Hint.LOG, r"(?:.*[_.-])?(?:log|stdout|stderr)(?:[_.-][^.]*|\d*)(?:\.txt)?(?:\.rank\d+)?"),
    (Hint.LOG, r"workerlog\.\d+"),
)


def hint_of(name: str) -> Hint:
    file = PurePath(name).name.lower().removesuffix(".gz")
    return next((hint for hint, pattern in _HINTS if re.fullmatch(pattern, file)), Hint.NONE)


def reason_never_to_read(name: str, head: bytes) -> str | None:
    for reason, pattern in _NEVER_READ.items():
        if re.search(rf"(?:^|/)(?:{pattern})$", name.lower()):
            return reason
    return next((reason for reason, start in _SIGNATURES.items() if re.match(start, head)), None)


def is_event_file(head: bytes) -> bool:
    """A TFRecord data set has the same framing, but its records do not open with a time."""
    if head[4:8] != b"\0\0\0\0" or head[12:13] != b"\x09":
        return False
    from monitor.formats.tensorboard.framing import HEADER_BYTES, unpacker_for

    return unpacker_for(head[:HEADER_BYTES]) is not None
