"""Follow one checkpoint over time, to tell a save under way from one that was cut short.

It errs towards `writing`: a save that died is called corrupt only once it has settled.
"""

import os
import time

from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.sources.checkpoints import containers, single, trainer, weights
from monitor.sources.checkpoints.contents import Contents, Piece
from monitor.sources.checkpoints.layouts import PART_JUDGES, Layout
from monitor.sources.checkpoints.names import final_name, folder_step
from monitor.sources.checkpoints.verdict import COMPLETE, Shape, Verdict, worst

CALM_SECONDS = 5.0
"""A checkpoint with no sign that its save is over is whole after this long without a change."""

_MAX_LULL_SECONDS = 5.0
_CLOCK_SKEW_SECONDS = 300.0
_EMPTIED_SECONDS = 5.0
"""A folder changed this long after its newest file was written has had files taken out."""
_MAX_TENSOR_NAME = 200
_CHECKED_SUFFIXES = (*containers.WEIGHT_SUFFIXES, trainer.STATE, ".index.json")


class Inspector:
    def __init__(self, path: str, settle_seconds: float) -> None:
        self._path = path
        self._settle_seconds = settle_seconds
        self._name = final_name(os.path.basename(path))
        self._pieces: dict[str, Piece] | None = None
        self._changed = 0.0
        self._when_whole: dict[str, Piece] = {}
        self._checked: dict[str, tuple[Piece, Verdict]] = {}
        self._nan_in: str | None = None
        self.in_flux = True
        """Time alone may change its status."""

    @property
    def piece_count(self) -> int:
        return len(self._pieces or ())

    @property
    def lull(self) -> float:
        """How long the next look can wait: the longer nothing has changed, the longer."""
        return min((time.monotonic() - self._changed) / 10, _MAX_LULL_SECONDS)

    def inspect(self, layout: Layout | None, *, at_rest: bool) -> Checkpoint:
        """`layout` is None for a single file."""
        contents = Contents(self._path)
        quiet = self._quiet_seconds(contents)
        step = self._step(contents)
        verdict = self._judge(contents, layout)
        calm = at_rest or quiet >= min(CALM_SECONDS, self._settle_seconds)
        settled = at_rest or quiet >= self._settle_seconds
        status = self._status(contents, verdict, step, calm=calm, settled=settled)
        self.in_flux = status is not CheckpointStatus.WHOLE and not settled
        if status is CheckpointStatus.WHOLE and contents.pieces != self._when_whole:
            self._when_whole, self._nan_in = contents.pieces, _find_nan(contents)
        size = sum(piece.size for piece in contents.pieces.values())
        problem, modified = verdict.problem, contents.modified
        return Checkpoint(
            self._name, step, status, self._path, size, modified, problem, nan_in=self._nan_in
        )

    def is_superseded(self) -> bool:
        """Whether this is a temporary name, and the save now has its final one."""
        final = os.path.join(os.path.dirname(self._path), self._name)
        return final != self._path and os.path.exists(final)

    def _quiet_seconds(self, contents: Contents) -> float:
        now = time.monotonic()
        if self._pieces is None:
            age = time.time() - contents.touched
            self._changed = now - max(0.0, age - _CLOCK_SKEW_SECONDS)
        elif contents.pieces != self._pieces:
            self._changed = now
        self._pieces = contents.pieces
        return now - self._changed

    def _step(self, contents: Contents) -> int | None:
        if not contents.is_folder:
            return single.step_of(self._name)
        step = folder_step(self._name)
        return trainer.stated_step(contents) if step is None else step

    def _judge(self, contents: Contents, layout: Layout | None) -> Verdict:
        names = [name for name in contents.finished() if name.endswith(_CHECKED_SUFFIXES)]
        self._checked = {name: self._check(contents, name) for name in sorted(names)}
        files = worst(*(verdict for _, verdict in self._checked.values()))
        if layout and files.shape is Shape.UNSURE:
            files = COMPLETE  # The layout's own markers speak for files that cannot be checked.
        verdicts = [files, *(judge(contents) for judge in PART_JUDGES)]
        if not contents.finished():
            verdicts.append(Verdict(Shape.LACKING, "the folder is empty"))
        if contents.name != self._name:
            verdicts.append(Verdict(Shape.LACKING, f"it is still named {contents.name}"))
        return worst(*verdicts, layout.judge(contents) if layout else COMPLETE)

    def _check(self, contents: Contents, name: str) -> tuple[Piece, Verdict]:
        piece, known = contents.pieces[name], self._checked.get(name)
        # NFS fills in a file's bytes after its size, so only a pass is remembered.
        if known and known[0] == piece and known[1].shape is not Shape.CUT:
            return known
        return piece, containers.check(contents.path_of(name))

    def _status(
        self, contents: Contents, verdict: Verdict, step: int | None, *, calm: bool, settled: bool
    ) -> CheckpointStatus:
        if verdict.shape is Shape.COMPLETE:
            return CheckpointStatus.WHOLE
        kept = {name: contents.pieces[name] for name in contents.finished()}
        only_lost = bool(self._when_whole) and kept.items() < self._when_whole.items()
        unchanged = contents.pieces == self._when_whole
        if verdict.shape is Shape.UNSURE:
            if only_lost and not contents.weights():
                return CheckpointStatus.DELETED
            whole = calm or only_lost or unchanged
            return CheckpointStatus.WHOLE if whole else CheckpointStatus.WRITING
        if only_lost or (not kept and settled):
            # Rotation removes files one by one, and never those of the newest checkpoint.
            spoilt = settled and verdict.shape >= Shape.LACKING and not _has_newer(contents, step)
            return CheckpointStatus.CORRUPT if spoilt else CheckpointStatus.DELETED
        emptied = contents.touched > contents.modified + _EMPTIED_SECONDS
        if emptied and verdict.shape is not Shape.CUT and _has_newer(contents, step):
            return CheckpointStatus.DELETED
        if verdict.shape is Shape.STRIPPED:
            return CheckpointStatus.UNSEEN if calm else CheckpointStatus.WRITING
        return CheckpointStatus.CORRUPT if settled else CheckpointStatus.WRITING


def _find_nan(contents: Contents) -> str | None:
    names = sorted(name for name in contents.finished() if name.endswith(".safetensors"))
    for name in weights.spread(names, weights.MAX_FILES):
        if (tensor := weights.tensor_with_nan(contents.path_of(name))) is not None:
            return f"{tensor[:_MAX_TENSOR_NAME]} in {name}"
    return None


def _has_newer(contents: Contents, step: int | None) -> bool:
    steps = map(folder_step, os.listdir(contents.folder))
    return step is not None and any(other is not None and other > step for other in steps)
