"""Orbax commits a save by renaming its folder, or on object stores by writing a marker."""

import re
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, UNSURE, Verdict, lacking

_METADATA = "_CHECKPOINT_METADATA"
_SUCCESS = "commit_success.txt"
_COMMITTED = re.compile(rb'"commit_timestamp_nsecs":\s*\d')
_METADATA_BYTES = 64 << 10


def claims(name: str, entries: Collection[str]) -> bool:
    return _METADATA in entries or _SUCCESS in entries


def judge(contents: Contents) -> Verdict:
    if _SUCCESS in contents.pieces:
        return COMPLETE
    metadata = contents.read(_METADATA, _METADATA_BYTES)
    if _COMMITTED.search(metadata):
        return COMPLETE
    return lacking(_SUCCESS) if b'"commit_timestamp_nsecs"' in metadata else UNSURE
