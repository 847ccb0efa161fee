"""What a scan made of each file, and the blind spots that are left. This is the `--json`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

from monitor.model.files import FileKind
from monitor.model.run import CheckpointStatus
from monitor.model.values import LOSS
from monitor.model.views import CheckpointView, NoteView, RunView
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.scan import Scan


class FileFinding(TypedDict):
    path: str
    kind: str
    formats: list[str]
    run_id: int | None
    outdated: bool
    """Left over from an earlier launch, so not used."""
    passed_over: dict[str, int]
    """Records within it, by reason."""


class SkipFinding(TypedDict):
    path: str
    reason: str
    trouble: bool


class RunFinding(TypedDict):
    id: int
    name: str
    folder: str
    state: str
    step: int | None
    metrics: dict[str, int]
    """How many values each has."""
    checkpoints: list[CheckpointView]
    notes: list[NoteView]


class Diagnosis(TypedDict):
    runs: list[RunFinding]
    files: list[FileFinding]
    skipped: list[SkipFinding]


NO_LOG = NoteView(
    code="no_console_log",
    text="No console log was found, so errors and overflow lines cannot be seen.",
    fix="Add the job's log to the paths, or start the job with `trainmon run -- COMMAND`.",
)
NO_LOSS = NoteView(
    code="no_loss",
    text="No training loss was read, so NaN, spikes and divergence cannot be seen.",
    fix="Add the job's TensorBoard or metrics files, or describe its loss line in a [[pattern]].",
)
CHECKPOINTS_UNSEEN = NoteView(
    code="checkpoints_unseen",
    text="Checkpoints are named, but their weights are not here, so they cannot be checked.",
    fix="Add the job's output folder to the paths.",
)


def diagnose(scan: Scan) -> Diagnosis:
    skipped = {skip.path: skip for skip in scan.skipped}
    files = [
        _file(file)
        for file in sorted(scan.files, key=lambda file: file.path)
        if file.run_id is not None or file.path not in skipped
    ]
    kinds = defaultdict(list)
    for file in files:
        kinds[file["run_id"]].append(file["kind"])
    return Diagnosis(
        runs=[_run(run, kinds[run["id"]]) for run in scan.runs],
        files=files,
        skipped=[
            SkipFinding(path=path, reason=skip.reason, trouble=skip.trouble)
            for path, skip in sorted(skipped.items())
        ],
    )


def is_clean(diagnosis: Diagnosis) -> bool:
    runs, troubled = diagnosis["runs"], any(skip["trouble"] for skip in diagnosis["skipped"])
    return bool(runs) and not troubled and not any(run["notes"] for run in runs)


def _file(file: FollowedFile) -> FileFinding:
    # A document is read whole, by no parser.
    report = None if file.kind is FileKind.DOCUMENT else file.parser.report()
    return FileFinding(
        path=file.path,
        kind=file.kind,
        formats=report.formats if report else [],
        run_id=file.run_id,
        outdated=file.is_outdated,
        passed_over=report.skipped if report else {},
    )


def _run(run: RunView, kinds: Sequence[str]) -> RunFinding:
    return RunFinding(
        id=run["id"],
        name=run["name"],
        folder=run["folder"],
        state=run["state"],
        step=run["step"],
        metrics={name: metric["count"] for name, metric in run["metrics"].items()},
        checkpoints=run["checkpoints"],
        notes=[*map(_for_doctor, run["notes"]), *_blind_spots(run, kinds)],
    )


def _for_doctor(note: NoteView) -> NoteView:
    """Elsewhere, the fix for a run with no steps is to come here."""
    if note["code"] != "no_steps":
        return note
    fix = (
        "If the job has begun to train, keep both its stdout and its stderr (`> train.log 2>&1`) "
        "and add its output folder to the paths. For a format of your own, add a [[pattern]]."
    )
    return NoteView(code=note["code"], text=note["text"], fix=fix)


def _blind_spots(run: RunView, kinds: Sequence[str]) -> Iterator[NoteView]:
    if FileKind.LOG not in kinds:
        yield NO_LOG
    if LOSS not in run["metrics"] and (run["step"] or run["metrics"]):
        yield NO_LOSS
    statuses = {checkpoint["status"] for checkpoint in run["checkpoints"]}
    if statuses - {CheckpointStatus.DELETED} == {CheckpointStatus.UNSEEN}:
        yield CHECKPOINTS_UNSEEN
