"""Weights in numbered shards, with an index that is written after them."""

import os
import re
from collections.abc import Iterator

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.verdict import COMPLETE, Verdict, lacking

_INDEXES = (".safetensors.index.json", ".bin.index.json")
_SHARD = re.compile(r"(.*)-(\d{1,6})-of-(\d{1,6})(\.safetensors|\.bin)")
# In torch.distributed's `shard-RANK-model-N-of-M`, a rank writes only the shards that it has
# tensors of. So a shard is there if any rank wrote it.
_RANK = re.compile(r"(?<![^/])shard-\d+-(?=[^/]+-\d+-of-\d+\.safetensors$)")
_INDEXED_FILE = re.compile(rb':\s*"([^"/\\]{1,255}\.(?:safetensors|bin))"')
_MAX_INDEX_BYTES = 32 << 20


def judge_parts(contents: Contents) -> Verdict:
    names = {_RANK.sub("", name) for name in contents.finished()}
    shards = [match for name in sorted(names) if (match := _SHARD.fullmatch(name))]
    expected = [*_numbered(shards, names), *_indexed(contents, shards)]
    missing = next((name for name in expected if name not in names), None)
    return lacking(missing) if missing else COMPLETE


def _numbered(shards: list[re.Match[str]], names: set[str]) -> Iterator[str]:
    for (stem, count, suffix), width in {s.group(1, 3, 4): len(s[2]) for s in shards}.items():
        series = [f"{stem}-{n:0{width}}-of-{count}{suffix}" for n in range(int(count) + 1)]
        # A few writers count from 0, and only the index says whether they go up to the count.
        yield from series[:-1] if series[0] in names else series[1:]


def _indexed(contents: Contents, shards: list[re.Match[str]]) -> Iterator[str]:
    series = {shard.group(1, 3, 4) for shard in shards}
    sharded_folders = {os.path.dirname(shard[0]) for shard in shards}
    for index in (name for name in contents.finished() if name.endswith(_INDEXES)):
        folder = os.path.dirname(index)
        for listed in sorted(set(_INDEXED_FILE.findall(contents.read(index, _MAX_INDEX_BYTES)))):
            name = os.path.join(folder, os.fsdecode(listed))
            shard = _SHARD.fullmatch(name)
            # An index of other files than the shards beside it was copied from the base model.
            if folder not in sharded_folders or (shard and shard.group(1, 3, 4) in series):
                yield name
