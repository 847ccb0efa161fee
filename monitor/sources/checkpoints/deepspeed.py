"""DeepSpeed's and GPT-NeoX's `global_stepN`: files by rank, then the marker `latest` beside it."""

import re
from collections import defaultdict
from collections.abc import Collection

from monitor.sources.checkpoints.contents import Contents
from monitor.sources.checkpoints.markers import newest_named_in
from monitor.sources.checkpoints.names import folder_step
from monitor.sources.checkpoints.verdict import COMPLETE, Verdict, lacking

_NAME = re.compile(r"global_step\d+")
_STATES = ("model_states.pt", "optim_states.pt")
_RANK_FILE = re.compile(
    r"(?P<folder>(?:.*/)?)[^/]*zero_pp_rank_(?P<rank>\d{1,6})_mp_rank_(?P<part>\d+)"
    r"_(?:model|optim)_states\.pt"
)


def claims(name: str, entries: Collection[str]) -> bool:
    if not entries:
        return _NAME.fullmatch(name) is not None
    return any(entry.endswith(_STATES) for entry in entries)


def judge(contents: Contents) -> Verdict:
    return newest_named_in("latest", contents, folder_step(contents.name))


def judge_parts(contents: Contents) -> Verdict:
    """Also for the DeepSpeed folder inside a Trainer's or Lightning's checkpoint."""
    files = [match for name in sorted(contents.pieces) if (match := _RANK_FILE.fullmatch(name))]
    ranks: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for file in files:
        ranks[file.group("folder", "part")].add(int(file["rank"]))
    # Each rank saves its optimizer, and under ZeRO-3 its model too, so each kind needs all ranks.
    kinds = {(f[0][: f.start("rank")], f[0][f.end("rank") :]): f for f in files}
    for (start, end), file in kinds.items():
        seen = ranks[file.group("folder", "part")]
        # Nodes that save to their own disks each hold a later stretch of the ranks.
        for rank in range(max(seen) + 1) if 0 in seen else sorted(seen):
            if (name := f"{start}{rank}{end}") not in contents.pieces:
                return lacking(name)
    first = next((file for file in files if int(file["rank"]) == 0), None)
    if first and not any(name.endswith("model_states.pt") for name in contents.pieces):
        return lacking(f"{first['folder']}mp_rank_00_model_states.pt")
    return COMPLETE
