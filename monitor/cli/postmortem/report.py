"""One run's post-mortem: what happened, what it cost, and where to go on from."""

import re
from collections import Counter

from sqlalchemy import Connection

from monitor.cli.display import words
from monitor.cli.display.alerts import add_explanation, add_headline, add_notes, add_resolution
from monitor.cli.display.page import Page
from monitor.cli.display.runs import state_of
from monitor.cli.display.time_spent import add_time
from monitor.cli.postmortem.curves import add_curves
from monitor.model.doubt import DOUBTS
from monitor.model.run import CheckpointStatus, Status
from monitor.model.views import AlertView, CheckpointView, RunView

MAX_ALERTS = 12
MAX_FILES = 2


def add_report(page: Page, run: RunView, connection: Connection, *, ruled: bool) -> None:
    if ruled:
        page.gap()
        page.say(("─" * page.width, "dim"))
    _add_title(page, run)
    add_curves(page, run, connection)
    _add_incidents(page, run)
    _add_time(page, run)
    _add_checkpoints(page, run)
    if run["notes"]:
        page.heading("Notes")
        add_notes(page, run["notes"])


def _add_title(page: Page, run: RunView) -> None:
    step, total, skips = run["step"], run["total_steps"], run["silent_skips"]
    page.say(
        (run["name"], "bold"),
        "  ",
        state_of(run["state"]),
        f" ({words.spaced(run['cause'])})" if run["cause"] else "",
        "" if step is None else f" at step {step:,}",
        f" of {total:,}" if step is not None and total else "",
    )
    facts = [
        f"attempt {run['attempt']}" if run["attempt"] > 1 else "",
        words.pace(run["seconds_per_step"]),
        run["config"].get("precision"),
        words.counted(run["overflows"], "overflow") if run["overflows"] else "",
        f"{words.counted(skips, 'step')} skipped silently" if skips else "",
    ]
    if any(facts):
        page.say(words.listed(facts))
    files, folder = run["files"], words.short_path(run["folder"])
    is_few = 0 < len(files) <= MAX_FILES
    where = ", ".join(files) if is_few else f"{words.counted(len(files), 'file')} in {folder}"
    page.say((where, "dim"))


def _add_incidents(page: Page, run: RunView) -> None:
    numbered = list(enumerate(run["alerts"], 1))
    if not numbered:
        page.gap()
        if run["step"] is None and not run["metrics"]:
            page.say("There is no training to judge.")
        elif run["doubt"]:
            page.say((f"Health unknown: {DOUBTS[run['doubt']]}. See the notes.", "yellow"))
        else:
            page.say(("No alert fired.", "green"))
        return
    shown = sorted(numbered, key=lambda pair: (pair[1]["state"] == "firing", pair[0]))[-MAX_ALERTS:]
    incidents: dict[int, list[tuple[int, AlertView]]] = {}
    for number, alert in sorted(shown, key=lambda pair: pair[0]):
        incidents.setdefault(alert["incident_id"], []).append((number, alert))
    advised: set[str] = set()
    for alerts in incidents.values():
        page.heading(f"Incident: {' → '.join(alert['kind'] for _, alert in alerts)}")
        for position, (number, alert) in enumerate(alerts):
            if position:
                page.gap()
            facts = [
                f"attempt {alert['attempt']}" if run["attempt"] > 1 and alert["attempt"] else "",
                "" if alert["step"] is None else f"step {alert['step']:,}",
                words.log_time(alert["at"]),
            ]
            add_headline(page, alert, number, facts)
            advice = _unsaid(alert["advice"], advised) if alert["state"] == "firing" else ""
            add_explanation(page, alert, advice)
            add_resolution(page, alert)
    if left_out := len(numbered) - len(shown):
        page.gap()
        page.say((f"--json also lists {words.counted(left_out, 'earlier alert')}.", "dim"))


def _unsaid(advice: str, said: set[str]) -> str:
    """Alerts of one run share sentences, such as the one that names the checkpoint."""
    new = [sentence for sentence in re.split(r"(?<=\.) ", advice) if sentence not in said]
    said.update(new)
    return " ".join(new)


def _add_time(page: Page, run: RunView) -> None:
    if run["goodput"] is not None:
        add_time(page, run["time_spent"], run["gpu_hours_lost"])


def _add_checkpoints(page: Page, run: RunView) -> None:
    checkpoints, finished = run["checkpoints"], run["state"] == Status.FINISHED
    troubled = any(alert["state"] == "firing" for alert in run["alerts"])
    if not checkpoints:
        if troubled:
            page.heading("Checkpoints")
            page.say(
                "None was seen. Scan the job's output folder together with its log.", lead="  "
            )
        return
    counts = Counter(checkpoint["status"] for checkpoint in checkpoints)
    page.heading(f"Checkpoints: {', '.join(f'{n:,} {status}' for status, n in counts.items())}")
    for checkpoint in checkpoints:
        if checkpoint["status"] == CheckpointStatus.CORRUPT:
            problem = f": {checkpoint['problem']}" if checkpoint["problem"] else ""
            page.say((f"{checkpoint['name']} is corrupt", "red"), f"{problem}.", lead="  ")
    good = next((c for c in checkpoints if c["name"] == run["last_good_checkpoint"]), None)
    if good is None:
        page.say(("No good checkpoint is left to resume from.", "red"), lead="  ")
        return
    verb = "The last good one is" if finished and not troubled else "Resume from"
    page.say(f"{verb} ", (_place_of(good), "bold green"), _remarks(good, run), lead="  ")


def _place_of(checkpoint: CheckpointView) -> str:
    deleted = checkpoint["status"] == CheckpointStatus.DELETED
    path = checkpoint["kept_at"] if deleted else checkpoint["path"]
    return words.short_path(path) if path else checkpoint["name"]


def _remarks(checkpoint: CheckpointView, run: RunView) -> str:
    saved, reached = checkpoint["step"], run["step"]
    remarks = []
    if saved is not None and reached is not None and reached > saved:
        remarks.append(f"{words.counted(reached - saved, 'step')} back")
    if checkpoint["status"] == CheckpointStatus.UNSEEN:
        remarks.append("its weights were not seen, so check that they are there")
    return f" ({'; '.join(remarks)})" if remarks else ""
