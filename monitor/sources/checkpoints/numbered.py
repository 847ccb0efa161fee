"""Any other folder of weights that is named for a step or an epoch, such as torchtune's."""

import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents, has_weights
from monitor.sources.checkpoints.verdict import UNSURE, Verdict

_NAME = re.compile(
    r"(?:(?:checkpoint|ckpt)[-_]?(?:step|iter|epoch)?|global_step|step|iter|epoch)[-_=]?\d+"
    r"(?:-unsharded)?|ep\d+-ba\d+",
    re.IGNORECASE,
)
_WEIGHT_FOLDERS = ("actor", "model", "model_and_optim", "optim", "weights")


def is_named_so(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def claims(name: str, entries: Collection[str]) -> bool:
    return is_named_so(name) and (
        has_weights(entries) or any(folder in entries for folder in _WEIGHT_FOLDERS)
    )


def judge(contents: Contents) -> Verdict:
    return UNSURE
