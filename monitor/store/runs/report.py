"""Reads what each run did since a given time."""

import json
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, select

from monitor.model.alerts import Kind, Severity
from monitor.model.globs import matches
from monitor.model.report import OUTCOMES, Blame, Report, ReportedRun, summarize
from monitor.model.run import Status
from monitor.store.engine.driver import AnyRow, among
from monitor.store.engine.tables import LIVE_STATES, alerts, runs
from monitor.store.engine.text import plain
from monitor.store.runs.run_views import MOVED_AT, RUNS, timeline_of


def report(
    connection: Connection,
    since: float,
    now: float,
    wanted: Sequence[str] = (),
    *,
    also_idle: bool = False,
) -> Report:
    """`wanted` has ids, names or globs. With `also_idle`, they are listed even if long over."""
    # A hung job may be killed long after its last line.
    has_news = (since <= MOVED_AT) | (runs.c.updated_at >= since) | runs.c.state.in_(LIVE_STATES)
    also_idle = also_idle and bool(wanted)
    rows = [
        row
        for row in connection.execute((RUNS if also_idle else RUNS.where(has_news)).order_by("id"))
        if not wanted or any(each == str(row.id) or matches(each, row.name) for each in wanted)
        if also_idle or row.state in LIVE_STATES or _ended_at(row) >= since
    ]
    is_firing = alerts.c.state == "firing"
    recent = select(alerts).where(is_firing | (alerts.c.created_at >= since)).order_by(alerts.c.id)
    of_run = defaultdict(list)
    for alert in connection.execute(recent.where(among(alerts.c.run_id, [r.id for r in rows]))):
        of_run[alert.run_id].append(alert)
    own = connection.execute(recent.where(is_firing, alerts.c.run_id.is_(None)))
    reported = (_reported(row, of_run[row.id], since) for row in rows)
    return summarize(reported, [alert.summary for alert in own], since, now)


def _ended_at(run: AnyRow) -> float:
    return float(max(timeline_of(run).until or 0, run.moved_at or run.created_at))


def _reported(run: AnyRow, its_alerts: list[AnyRow], since: float) -> ReportedRun:
    timeline = timeline_of(run)
    spent = timeline.last((timeline.until or _ended_at(run)) - since)
    restarts = sum(at >= since for at in timeline.restarts)
    unanswered = [a for a in its_alerts if a.state == "firing" and a.acked_at is None]
    worst = max(unanswered, key=_urgency, default=None)
    if worst and worst.severity == Severity.WARNING and run.state not in LIVE_STATES:
        worst = None  # It is too late to act on a warning.
    if run.state == Status.CANCELLED:
        worst = None  # Whoever cancelled it has seen to it.
    # A stall and the crash that ends it are one failure.
    blames = {
        (a.culprit_host, a.attempt): Blame(
            host=a.culprit_host, attempt=a.attempt, reason=a.culprit_reason
        )
        for a in its_alerts
        if a.culprit_host and a.created_at >= since
    }
    return ReportedRun(
        id=run.id,
        name=run.name,
        host=run.host,
        folder=plain(run.folder),
        job_id=run.job and json.loads(run.job)["id"],
        state=run.state,
        outcome="needs_you" if worst else run.state if run.state in OUTCOMES else "running",
        step=run.step,
        total_steps=run.total_steps,
        restarts=restarts,
        summary=worst.summary if worst else _story(run, its_alerts, restarts),
        advice=worst.advice if worst else None,
        blames=list(blames.values()),
        time_spent=spent.by_part(),
        goodput=spent.goodput,
        gpu_hours_lost=timeline.gpu_hours_lost(spent),
    )


def _urgency(alert: AnyRow) -> tuple[bool, bool, int]:
    return alert.severity == Severity.CRITICAL, not alert.quiet, alert.id


def _story(run: AnyRow, its_alerts: list[AnyRow], restarts: int) -> str:
    """What is worth saying of a run that needs nobody, which may be nothing."""

    def kinds(state: str) -> str:
        names = (a.key if a.kind == Kind.RULE else a.kind for a in its_alerts if a.state == state)
        return ", ".join(dict.fromkeys(name.replace("_", " ") for name in names))

    sentences = [
        run.cause and f"Cause: {run.cause.replace('_', ' ')}.",
        f"Restarted {'once' if restarts == 1 else f'{restarts} times'}." if restarts else "",
        kinds("resolved") and f"Got over: {kinds('resolved')}.",
        kinds("firing") and f"Still firing: {kinds('firing')}.",
    ]
    return " ".join(filter(None, sentences))
