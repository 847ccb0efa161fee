"""A diagnosis as a page. Long lists are summed up; `--json` has them whole."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from monitor.cli.display import words
from monitor.cli.display.alerts import add_notes
from monitor.cli.display.page import Page
from monitor.cli.display.runs import state_of
from monitor.cli.doctor.diagnosis import Diagnosis, FileFinding, RunFinding, SkipFinding, is_clean
from monitor.model.files import FileKind
from monitor.model.views import NoteView

MAX_ALIKE = 4
MAX_METRICS = 8
MAX_REASONS = 20
MAX_TEMPLATES = 5
MAX_TEMPLATE_CHARS = 300
_KINDS: dict[str, str] = {
    FileKind.LOG: "console log",
    FileKind.METRICS: "JSON Lines",
    FileKind.TABLE: "table",
    FileKind.EVENTS: "event file",
    FileKind.DOCUMENT: "config or state",
}
_LABEL_WIDTH = 17
_PASTE = "To say for yourself what each number is, paste this into the settings file and edit it:"
_NOTHING = NoteView(
    code="no_run",
    text="No run was found.",
    fix="Give the folder that holds the job's console log or its output. For a log in a format "
    "of your own, add a [[pattern]] to the settings file.",
)


def print_diagnosis(diagnosis: Diagnosis) -> None:
    page, runs = Page(), diagnosis["runs"]
    files_of = defaultdict(list)
    for file in diagnosis["files"]:
        files_of[file["run_id"]].append(file)
    for run in runs:
        _add_run(page, run, files_of[run["id"]])
    if loose := files_of[None]:
        page.heading("Read, but part of no run")
        _add_files(page, loose, None)
    if diagnosis["skipped"]:
        page.heading("Skipped")
        _add_skips(page, diagnosis["skipped"])
    _add_templates(page, diagnosis["files"])
    _add_blind_spots(page, runs)
    page.gap()
    read = words.counted(len(diagnosis["files"]), "file")
    page.say(
        f"{words.counted(len(runs), 'run')}, {read} read, {len(diagnosis['skipped']):,} skipped. ",
        ("No blind spot found." if is_clean(diagnosis) else "", "green"),
    )
    page.show()


def _add_run(page: Page, run: RunFinding, files: Sequence[FileFinding]) -> None:
    step = "" if run["step"] is None else f" at step {run['step']:,}"
    folder = f"  {words.short_path(run['folder'])}"
    page.gap()
    page.say((run["name"], "bold"), "  ", state_of(run["state"]), step, (folder, "dim"), hang="  ")
    _add_files(page, files, run["folder"])
    metrics = [f"{name} ({count:,})" for name, count in run["metrics"].items()]
    page.say(_some(metrics, MAX_METRICS) or "none", lead=_label("metrics"))
    if statuses := Counter(checkpoint["status"] for checkpoint in run["checkpoints"]):
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        page.say(counts, lead=_label("checkpoints"))


def _add_files(page: Page, files: Sequence[FileFinding], folder: str | None) -> None:
    alike = defaultdict(list)
    for file in sorted(files, key=lambda file: list(_KINDS).index(file["kind"])):
        alike[file["kind"], _finding(file)].append(_within(file["path"], folder))
    for (kind, finding), paths in alike.items():
        for shown in paths if len(paths) <= MAX_ALIKE else [_some(paths, 1)]:
            page.say(shown, "  ", (finding, "cyan"), lead=_label(_KINDS[kind]))


def _finding(file: FileFinding) -> str:
    if file["outdated"]:
        return "not used: left over from an earlier launch"
    if file["kind"] in (FileKind.LOG, FileKind.METRICS):
        return ", ".join(file["formats"]) or "no known format in it"
    return ""


def _add_templates(page: Page, files: Sequence[FileFinding]) -> None:
    """Files that are printed alike, as by ranks or by the jobs of a sweep, are shown once."""
    alike = defaultdict(list)
    for file in files:
        if file["templates"]:
            alike[file["templates"][0]["text"]].append(file)
    for group in alike.values():
        names = [words.short_path(file["path"]) for file in group]
        page.heading(f"The lines of {_some(names, 1)}")
        for template in group[0]["templates"][:MAX_TEMPLATES]:
            count = (f"  ×{template['rows']:,}", "dim")
            page.say(template["text"][:MAX_TEMPLATE_CHARS], count, lead=_label(template["kind"]))
            page.say((template["sample"][:MAX_TEMPLATE_CHARS], "dim"), lead=_label(""))
        if pattern := group[0]["pattern"]:
            page.gap()
            page.say(_PASTE, lead="  ")
            page.verbatim(pattern, indent=4)


def _add_skips(page: Page, skips: Sequence[SkipFinding]) -> None:
    by_reason = defaultdict(list)
    for skip in sorted(skips, key=lambda skip: not skip["trouble"]):
        by_reason[skip["reason"], skip["trouble"]].append(skip["path"])
    folder = os.path.commonpath([os.path.dirname(skip["path"]) for skip in skips])
    page.say((f"in {words.short_path(folder)}", "dim"), lead="  ")
    for (reason, trouble), paths in list(by_reason.items())[:MAX_REASONS]:
        names = _some([_within(path, folder) for path in paths], MAX_ALIKE)
        page.say(names, ": ", (reason, "red" if trouble else "cyan"), lead="  ", hang="    ")
    if len(by_reason) > MAX_REASONS:
        more = words.counted(len(by_reason) - MAX_REASONS, "more reason")
        page.say((f"--json lists {more}.", "dim"), lead="  ")


def _add_blind_spots(page: Page, runs: Sequence[RunFinding]) -> None:
    """Each once, since the runs of a sweep share them."""
    notes = {note["text"]: note for run in runs for note in run["notes"]}
    if notes or not runs:
        page.heading("What trainmon cannot see")
    if not runs:
        add_notes(page, [_NOTHING])
    for text, note in notes.items():
        add_notes(page, [note])
        if len(runs) > 1:
            names = [run["name"] for run in runs if any(n["text"] == text for n in run["notes"])]
            page.say((f"In {_some(names, MAX_ALIKE)}.", "dim"), lead="    ")


def _label(title: str) -> tuple[str, str]:
    return f"  {title:<{_LABEL_WIDTH}}", "dim"


def _within(path: str, folder: str | None) -> str:
    inside = folder is not None and path.startswith(os.path.join(folder, ""))
    return os.path.relpath(path, folder) if inside else words.short_path(path)


def _some(items: Sequence[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
