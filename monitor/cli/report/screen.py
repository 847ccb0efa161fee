"""A report on one screen."""

from collections.abc import Sequence
from datetime import datetime

from monitor.cli.display import words
from monitor.cli.display.page import Column, Page, Part
from monitor.cli.display.runs import state_of
from monitor.cli.display.time_spent import add_time
from monitor.model.report import Report, ReportedRun, host_in_words

MAX_IN_NEED = 4
MAX_OTHERS = 8
MAX_HOSTS = 5
_COLUMNS = (
    Column("RUN", shrinks_to=20),
    Column("STATE"),
    Column("STEP", "right", spare=2),
    Column("GOODPUT", "right", spare=1),
    Column("", shrinks_to=20),
)


def print_report(report: Report) -> None:
    page = Page()
    since = datetime.fromisoformat(report["since"]).astimezone().strftime("%a %d %b %H:%M")
    page.say((f"Since {since}: {report['headline']}", "bold"))
    for summary in report["monitor_alerts"]:
        page.say(summary, lead=("trainmon itself: ", "bold red"), hang="  ")
    in_need = [run for run in report["runs"] if run["outcome"] == "needs_you"]
    if in_need:
        page.heading("Needs you")
    for run in in_need[:MAX_IN_NEED]:
        page.say(
            (run["name"], "bold"),
            "  ",
            state_of(run["state"]),
            "  ",
            run["summary"],
            lead="  ",
            hang="    ",
        )
        if len(in_need) == 1:
            page.say((run["advice"] or "", "dim"), lead="    ")
    _add_table(page, report["runs"][min(len(in_need), MAX_IN_NEED) :])
    add_time(page, report["time_spent"], report["gpu_hours_lost"])
    if hosts := report["hosts_blamed"]:
        page.gap()
        named = [*map(host_in_words, hosts[:MAX_HOSTS]), *["…"] * (len(hosts) > MAX_HOSTS)]
        page.say("; ".join(named), lead=("Hosts blamed: ", "bold"))
    page.show()


def _add_table(page: Page, runs: Sequence[ReportedRun]) -> None:
    if not runs:
        return
    page.gap()
    page.table(_COLUMNS, [_cells(run) for run in runs[:MAX_OTHERS]])
    if len(runs) > MAX_OTHERS:
        more = words.counted(len(runs) - MAX_OTHERS, "more run")
        page.say((f"{more}: name them, or use --json.", "dim"))


def _cells(run: ReportedRun) -> list[Part]:
    step, total = run["step"], run["total_steps"]
    return [
        (run["name"], "bold"),
        state_of(run["state"]),
        "" if step is None else f"{step:,}/{total:,}" if total else f"{step:,}",
        "" if run["goodput"] is None else f"{run['goodput']:.0%}",
        run["summary"],
    ]
