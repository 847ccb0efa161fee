"""The known layouts of a checkpoint folder. A new one is a module and a line in a list."""

import re
from collections.abc import Collection
from typing import Protocol

from monitor.sources.checkpoints import (
    deepspeed,
    distributed,
    lightning,
    megatron,
    nemo,
    numbered,
    orbax,
    shards,
    trainer,
)
from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.names import final_name
from monitor.sources.checkpoints.verdict import Verdict


class Layout(Protocol):
    def claims(self, name: str, entries: Collection[str]) -> bool:
        """Whether a folder of this name, with these directly in it, is such a checkpoint."""

    def judge(self, contents: Contents) -> Verdict:
        """Whether every file is there. Whether each is whole is checked elsewhere."""


LAYOUTS: tuple[Layout, ...] = (
    orbax,
    trainer,
    megatron,
    lightning,
    deepspeed,
    distributed,
    numbered,
)
"""The first to claim a folder judges it."""

PART_JUDGES = (shards.judge_parts, deepspeed.judge_parts, distributed.judge_parts, nemo.judge_parts)
"""Layouts nest, so these look at every checkpoint."""

_OF_A_JOB = re.compile(
    r"\.(?:out|err|csv)$|(?<![a-z])log(?:s|ging)?(?![a-z])|std(?:out|err)|tfevents|^runs$"
)


def layout_of(name: str, entries: Collection[str]) -> Layout | None:
    final = final_name(name)
    # Nothing in a checkpoint is read as a log, so a job's own folder must never be taken for one.
    if not trainer.is_named_so(final) and any(map(_belongs_to_a_job, entries)):
        return None
    claimed = next((layout for layout in LAYOUTS if layout.claims(final, entries)), None)
    return claimed or (numbered if ".orbax-checkpoint-tmp" in name else None)


def _belongs_to_a_job(entry: str) -> bool:
    return _OF_A_JOB.search(entry) is not None or trainer.is_named_so(entry)
