"""torch.distributed.checkpoint, as torchtitan and OLMo use it: `.metadata` is written last."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from monitor.sources.checkpoints.contents import Contents, Piece
from monitor.sources.checkpoints.verdict import COMPLETE, Shape, Verdict, lacking
from monitor.sources.paths import opened

_OF_A_RANK = re.compile(r"(__\d+)(?:_\d+\.distcp|\.metadata)")
_MAX_METADATA_BYTES = 8 << 20
"""The places of the tensors come last, so of larger metadata only the end is read."""
# The metadata is a pickle, which is searched as bytes and never loaded. For each tensor it has a
# file's name, an offset and a length. A text that came before is given by its number.
_FRAME = rb"(?:\x95.{8})?"
_EARLIER = rb"h.|j...."
_FIELD = rb"%b(?:%b|\x8c\x06(?:offset|length)\x94)%b" % (_FRAME, _EARLIER, _FRAME)
_NUMBER = rb"(K.|M..|J....|\x8a\x05.{5}|\x8a\x06.{6})"
_PLACE = re.compile(
    rb"(?:\x8c.(__\d+_\d+\.distcp)\x94|%b)%b" % (_EARLIER, (_FIELD + _NUMBER) * 2), re.DOTALL
)


def claims(name: str, entries: Collection[str]) -> bool:
    return any(entry.endswith(".distcp") for entry in entries)


def judge(contents: Contents) -> Verdict:
    return judge_parts(contents)


def judge_parts(contents: Contents) -> Verdict:
    """Also for such folders inside a checkpoint of any other layout."""
    written = {n for n, piece in contents.pieces.items() if n.endswith(".metadata") and piece.size}
    folders = {os.path.dirname(name) for name in written}
    finished = {os.path.dirname(name) for name in written if _rank_of(name) is None}
    for name in sorted(contents.pieces):
        folder, rank = os.path.dirname(name), _rank_of(name)
        if not name.endswith(".distcp") or folder in finished:
            continue
        if folder not in folders:
            return lacking(os.path.join(folder, ".metadata"))
        # With `use_collectives=False`, each rank writes metadata of its own.
        if rank and (own := os.path.join(folder, f"{rank}.metadata")) not in written:
            return lacking(own)
    for metadata in sorted(written):
        sizes = _least_sizes(contents.path_of(metadata), contents.pieces[metadata])
        for file, size in sizes.items():
            # A file that is not here may be on another node's disk.
            piece = contents.pieces.get(name := os.path.join(os.path.dirname(metadata), file))
            if piece and piece.size < size:
                return Verdict(Shape.CUT, f"{name} is cut off at {piece.size:,} bytes")
    return COMPLETE


@lru_cache(maxsize=32)
def _least_sizes(metadata: str, piece: Piece) -> dict[str, int]:
    """A file's tensors are listed together and in order, each beginning where the last one ends."""
    ends: dict[str, int] = {}
    with suppress(FileNotFoundError, PermissionError), opened(metadata) as (descriptor, _):
        start = max(0, piece.size - _MAX_METADATA_BYTES)
        data, file = os.pread(descriptor, piece.size - start, start), ""
        for place in _PLACE.finditer(data, max(0, data.find(b".distcp") - 64)):
            file = place[1].decode() if place[1] else file
            if file and _number(place[2]) == ends.get(file, 0):
                ends[file] = _number(place[2]) + _number(place[3])
    return ends


def _number(pickled: bytes) -> int:
    return int.from_bytes(pickled[2 if pickled.startswith(b"\x8a") else 1 :], "little")


def _rank_of(name: str) -> str | None:
    match = _OF_A_RANK.fullmatch(os.path.basename(name))
    return match[1] if match else None
