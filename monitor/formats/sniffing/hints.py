"""What a file's name suggests. Content has the last word."""

import re
from enum import Enum, auto
from pathlib import PurePath


class Hint(Enum):
    NONE = auto()
    LOG = auto()
    DOCUMENT = auto()
    EVENTS = auto()
    WRITTEN = auto()
    """Source code, a script or prose: by a person, who may quote a log in it."""
    WANDB = auto()
    TOKENIZER = auto()


_WRITTEN = (
    "py|pyi|pyx|ipynb|sh|bash|zsh|ps1|bat|sbatch|slurm|pbs|md|rst|tex|html?|xml|svg|js|ts|css|c|cc"
    "|cpp|cu|cuh|h|hpp|go|rs|java|lua|r|jl|m|patch|diff|jinja2?|j2|lock|cmake|mk"
)
_BY_NAME = (
    (Hint.EVENTS, r".*tfevents.*"),
    (Hint.WANDB, r"debug-(?:internal|core|cli).*\.log|wandb-(?:metadata|summary)\.json|.*\.wandb"),
    (Hint.TOKENIZER, r"(?:merges|vocab)\.(?:txt|json|bpe)|tokenizer\.json|.*\.(?:tiktoken|vocab)"),
    (Hint.WRITTEN, rf".*\.(?:{_WRITTEN})|(?:dockerfile|makefile)(?:\..*)?"),
    (Hint.WRITTEN, r"(?:readme|licen[cs]e|changelog|notice|requirements[\w-]*)(?:\.txt)?"),
    (Hint.LOG, r".*\.(?:log|out|err|stdout|stderr|[oe]\d+)(?:[.-][\d.-]+|\.txt)?"),
    (Hint.LOG, r"(?:.*[_.-])?(?:log|stdout|stderr)(?:[_.-][^.]*|\d*)(?:\.txt)?"),
    (Hint.DOCUMENT, r".*(?<!\.log)\.(?:json[c5]?|ya?ml|toml)"),
)
_DATA_SUFFIX = re.compile(r".*\.(?:jsonl?|ndjson|csv|tsv|ya?ml|toml|pt|pth|bin|pkl|npy|png)")
_PATTERNS = [(hint, re.compile(pattern)) for hint, pattern in _BY_NAME]


def hint_of(name: str) -> Hint:
    path = PurePath(name.lower().removesuffix(".gz"))
    if path.name == "debug.log" and "wandb" in path.parts[-4:-1]:
        return Hint.WANDB
    for hint, pattern in _PATTERNS:
        if pattern.fullmatch(path.name) and not (
            hint is Hint.LOG and _DATA_SUFFIX.fullmatch(path.name)
        ):
            return hint
    return Hint.NONE


def is_in_log_folder(name: str) -> bool:
    return PurePath(name).parent.name.lower() in ("log", "logs")
