"""What happened in a stretch of time, as `trainmon report`, its page and the digest all tell it."""

from collections import Counter
from collections.abc import Iterable

from typing_extensions import TypedDict

from monitor.model.timeline import PARTS, Span, added
from monitor.model.values import utc_text

LOSSES = ("stalls", "lost", "waiting", "startup")
OUTCOMES = {
    "needs_you": "needs you",
    "failed": "failed",
    "unfinished": "unfinished",
    "cancelled": "cancelled",
    "finished": "finished",
    "running": "running",
}
"""The most urgent comes first."""


class Blame(TypedDict):
    host: str
    attempt: int | None
    reason: str


class ReportedRun(TypedDict):
    id: int
    name: str
    host: str
    folder: str
    job_id: str | None
    state: str
    outcome: str
    """Its state, except that an alert which nobody has acknowledged makes it `needs_you`."""
    step: int | None
    total_steps: int | None
    restarts: int
    summary: str
    advice: str | None
    blames: list[Blame]
    time_spent: dict[str, float]
    goodput: float | None
    gpu_hours_lost: float | None


class BlamedHost(TypedDict):
    host: str
    failures: int
    runs: list[str]
    reason: str
    """That of its newest failure."""


class Report(TypedDict):
    since: str
    until: str
    headline: str
    runs: list[ReportedRun]
    time_spent: dict[str, float]
    goodput: float | None
    hours_lost: dict[str, float]
    gpu_hours_lost: float | None
    hosts_blamed: list[BlamedHost]
    monitor_alerts: list[str]
    """Summaries of the firing alerts about trainmon itself."""


def summarize(
    runs: Iterable[ReportedRun], monitor_alerts: Iterable[str], since: float, until: float
) -> Report:
    order = list(OUTCOMES)
    runs = sorted(runs, key=lambda run: (order.index(run["outcome"]), -run["restarts"]))
    spent = added(Span(**run["time_spent"]) for run in runs)
    gpu_hours = [run["gpu_hours_lost"] for run in runs if run["gpu_hours_lost"] is not None]
    return Report(
        since=utc_text(since),
        until=utc_text(until),
        headline=_headline(runs),
        runs=runs,
        time_spent=spent.by_part(),
        goodput=spent.goodput,
        hours_lost={part: round(getattr(spent, part) / 3600, 4) for part in LOSSES},
        gpu_hours_lost=round(sum(gpu_hours), 3) if gpu_hours else None,
        hosts_blamed=_hosts_blamed(runs),
        monitor_alerts=list(monitor_alerts),
    )


def losses_in_words(report: Report) -> dict[str, str]:
    """The causes that cost a minute or more, the worst first."""
    worst_first = sorted(report["hours_lost"].items(), key=lambda pair: -pair[1])
    return {
        PARTS[part]: f"{hours:,.1f} h" if hours >= 1 else f"{hours * 60:.0f} min"
        for part, hours in worst_first
        if hours * 60 >= 1
    }


def host_in_words(host: BlamedHost) -> str:
    failures = f"{host['failures']} failure{'' if host['failures'] == 1 else 's'}"
    return f"{host['host']} ({failures}, in {', '.join(host['runs'])})"


def _headline(runs: list[ReportedRun]) -> str:
    counts = Counter(run["outcome"] for run in runs)
    words = OUTCOMES | ({"needs_you": "need you"} if counts["needs_you"] > 1 else {})
    parts = [f"{count:,} {words[outcome]}" for outcome, count in counts.items()]
    restarted = sum(run["restarts"] > 0 for run in runs)
    headline = ", ".join(parts) + (f"; {restarted:,} restarted" if restarted else "")
    return headline or "nothing ran"


def _hosts_blamed(runs: list[ReportedRun]) -> list[BlamedHost]:
    hosts: dict[str, BlamedHost] = {}
    for run in runs:
        for blame in run["blames"]:
            name = blame["host"]
            host = hosts.setdefault(name, BlamedHost(host=name, failures=0, runs=[], reason=""))
            host["failures"] += 1
            host["runs"] = list(dict.fromkeys([*host["runs"], run["name"]]))
            host["reason"] = blame["reason"]
    return sorted(hosts.values(), key=lambda host: -host["failures"])
