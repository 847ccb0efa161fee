"""What a scan made of each file, and the blind spots that are left. This is the `--json`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

from monitor.cli.doctor.templates import TemplateFinding, templates_in
from monitor.detectors.rule import Rule
from monitor.formats.parser import ParseReport
from monitor.model.files import FileKind
from monitor.model.run import CheckpointStatus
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
    templates: list[TemplateFinding]
    pattern: str | None
    """TOML for the settings file, which says where the loss is and can be edited to correct it."""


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
CHECKPOINTS_UNSEEN = NoteView(
    code="checkpoints_unseen",
    text="Checkpoints are named, but their weights are not here, so they cannot be checked.",
    fix="Add the job's output folder to the paths.",
)
# Elsewhere, the fix for each of these is to come here.
_FIXES = {
    "no_steps": "If the job has begun to train, keep both its stdout and its stderr "
    "(`> train.log 2>&1`) and add its output folder to the paths. For a format of your own, add a "
    "[[pattern]].",
    "no_loss": "Add the job's TensorBoard or metrics files, or a [[pattern]] for its loss line.",
    "loss_guessed": "Add the [[pattern]] above, with the name `loss` on the right group.",
}


def diagnose(scan: Scan, rules: Sequence[Rule]) -> Diagnosis:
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
        runs=[_run(run, kinds[run["id"]], rules) for run in scan.runs],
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
    report = ParseReport() if file.kind is FileKind.DOCUMENT else file.parser.report()
    templates, pattern = templates_in(report)
    return FileFinding(
        path=file.path,
        kind=file.kind,
        formats=report.formats,
        run_id=file.run_id,
        outdated=file.is_outdated,
        passed_over=report.skipped,
        templates=templates,
        pattern=pattern,
    )


def _run(run: RunView, kinds: Sequence[str], rules: Sequence[Rule]) -> RunFinding:
    return RunFinding(
        id=run["id"],
        name=run["name"],
        folder=run["folder"],
        state=run["state"],
        step=run["step"],
        metrics={name: metric["count"] for name, metric in run["metrics"].items()},
        checkpoints=run["checkpoints"],
        notes=[
            *map(_for_doctor, run["notes"]),
            *_blind_spots(run, kinds),
            *_idle_rules(run, rules),
        ],
    )


def _for_doctor(note: NoteView) -> NoteView:
    return NoteView(code=note["code"], text=note["text"], fix=_FIXES.get(note["code"], note["fix"]))


def _blind_spots(run: RunView, kinds: Sequence[str]) -> Iterator[NoteView]:
    if FileKind.LOG not in kinds:
        yield NO_LOG
    statuses = {checkpoint["status"] for checkpoint in run["checkpoints"]}
    if statuses - {CheckpointStatus.DELETED} == {CheckpointStatus.UNSEEN}:
        yield CHECKPOINTS_UNSEEN


def _idle_rules(run: RunView, rules: Sequence[Rule]) -> Iterator[NoteView]:
    for rule in rules:
        if rule.covers(run["name"]) and rule.metric not in run["metrics"]:
            near = ", ".join(f"`{name}`" for name in rule.nearest_metrics(run["metrics"]))
            yield NoteView(
                code="rule_metric_missing",
                text=f'The rule "{rule.name}" cannot fire: `{rule.metric}` has not been logged.',
                fix=f"The nearest names are {near}." if near else "Limit the rule with `runs`.",
            )
