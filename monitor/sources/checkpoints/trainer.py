"""The Hugging Face Trainer's `checkpoint-N`: weights first, `trainer_state.json` last."""

import os
import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, UNSURE, Shape, Verdict, lacking

STATE = "trainer_state.json"

_INCOMPLETE = "checkpoint-is-incomplete.txt"
"""Lies in the folder until a save on SIGTERM is over."""
_NAME = re.compile(r"checkpoint-\d+")
_RESUME_FILES = ("optimizer.pt", "scheduler.pt", "rng_state")
_NO_MODEL = (*_RESUME_FILES, "scaler.pt", "training_args.bin")
_GLOBAL_STEP = re.compile(rb'"global_step":\s*(\d{1,15})')


def is_named_so(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def claims(name: str, entries: Collection[str]) -> bool:
    # An output folder also gets a state file and the final model, but nothing to resume from.
    return is_named_so(name) or (
        STATE in entries and any(entry.startswith(_RESUME_FILES) for entry in entries)
    )


def judge(contents: Contents) -> Verdict:
    if _INCOMPLETE in contents.pieces:
        return Verdict(Shape.LACKING, f"{_INCOMPLETE} is still there")
    has_model = any(not name.startswith(_NO_MODEL) for name in contents.weights())
    if STATE in contents.pieces:
        return COMPLETE if has_model else Verdict(Shape.STRIPPED, "it holds no weights")
    if not has_model and any(name.startswith("rng_state") for name in contents.pieces):
        return Verdict(Shape.STRIPPED, "the weights are on another node")
    if not has_model or "training_args.bin" in contents.pieces or _follows_a_trainer(contents):
        return lacking(STATE)
    # Accelerate and hand-written loops use the same folder names, and write no state file.
    return UNSURE


def stated_step(contents: Contents) -> int | None:
    match = _GLOBAL_STEP.search(contents.read(STATE, 4096)) if STATE in contents.pieces else None
    return int(match[1]) if match else None


def _follows_a_trainer(contents: Contents) -> bool:
    siblings = filter(is_named_so, os.listdir(contents.folder))
    return any(os.path.exists(os.path.join(contents.folder, name, STATE)) for name in siblings)
