"""Lightning's habits, which its CSV and TensorBoard loggers share."""

import re

from monitor.formats.names import is_evaluation

_OWN_KEY = re.compile(r"lr-[A-Z]|hp_metric$|.*loss.*(?<!per)_(?:step|epoch)$", re.IGNORECASE)


def is_lightning_key(key: str) -> bool:
    return _OWN_KEY.match(key) is not None


def counts_own_batches(key: str) -> bool:
    """`val_loss_step` is logged for each validation batch, against a count of those batches."""
    return key.lower().endswith("_step") and is_evaluation(key)


def could_log_first_at(step: int) -> bool:
    """Lightning first logs at 0, or one short of its interval; other loops at 1, or on theirs."""
    return step == 0 or (step > 1 and step % 5 != 0)
