"""Weights in numbered shards, with an index that is written after them."""

import os
import re

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, Verdict, lacking

_INDEXES = (".safetensors.index.json", ".bin.index.json")
_SHARD = re.compile(r"(.*)-(\d{1,6})-of-(\d{1,6})(\.safetensors|\.bin)")
_INDEXED_FILE = re.compile(rb':\s*"([^"/\\]{1,255}\.(?:safetensors|bin))"')
_MAX_INDEX_BYTES = 32 << 20


def judge_parts(contents: Contents) -> Verdict:
    """Shards' names say how many there are, so an index is read only when they don't."""
    shards = [match for name in contents.finished() if (match := _SHARD.fullmatch(name))]
    for (stem, count, suffix), width in {s.group(1, 3, 4): len(s[2]) for s in shards}.items():
        names = [f"{stem}-{n:0{width}}-of-{count}{suffix}" for n in range(int(count) + 1)]
        # A few writers count from 0.
        expected = names[:-1] if names[0] in contents.pieces else names[1:]
        if missing := [name for name in expected if name not in contents.pieces]:
            return lacking(missing[0])
    for index in contents.finished():
        folder = os.path.dirname(index)
        if index.endswith(_INDEXES) and all(os.path.dirname(s[0]) != folder for s in shards):
            for listed in sorted(
                set(_INDEXED_FILE.findall(contents.read(index, _MAX_INDEX_BYTES)))
            ):
                if (name := os.path.join(folder, os.fsdecode(listed))) not in contents.pieces:
                    return lacking(name)
    return COMPLETE
