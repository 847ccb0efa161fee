"""Puts notices into words for people. Channels only lay these out."""

from dataclasses import dataclass, field, replace
from enum import Enum

from monitor.model.alerts import ChangeType, Culprit, Kind
from monitor.model.report import OUTCOMES, Report, host_in_words, losses_in_words
from monitor.model.values import GRAD_NORM, LOSS, JsonNumber, number_text
from monitor.model.views import AlertView, RunView
from monitor.notify.notice import REMINDER, TEST, Envelope, Notice
from monitor.notify.text import Escape, fit, fit_lines, fit_names, one_line, size

_MAX_NAME_BYTES = 80
_MAX_DETAILED_RUNS = 12
_MAX_DIGEST_LINE_BYTES = 160
_KIND_WORDS: dict[str, str] = {
    Kind.NAN: "NaN",
    Kind.EVAL_REGRESSION: "rising evaluation loss",
    Kind.CHECKPOINT_OVERDUE: "overdue checkpoint",
    Kind.CHECKPOINT_CORRUPT: "corrupt checkpoint",
    Kind.DISK_LOW: "low disk space",
    Kind.RESUME_REGRESSION: "bad resume",
    Kind.CHANNEL_FAILED: "failing channel",
    Kind.COLLECTOR_SILENT: "silent collector",
}
_NO_CRASHES = {"The job reached its time limit": "time limit", "The job was preempted": "preempted"}
"""These endings have the kind `crash`, but people would go looking for an error."""
_TITLES = {
    ChangeType.FIRING: "{who}: {what}",
    ChangeType.UPDATED: "{who} got worse: {what} is now critical",
    ChangeType.RESOLVED: "{who}: {what} resolved",
    ChangeType.RUN_STARTED: "{who} started",
    ChangeType.RUN_FINISHED: "{who} finished",
    REMINDER: "{who}: {what} is still firing",
}


class Tone(Enum):
    CRITICAL = "🔴"
    WARNING = "🟠"
    RESOLVED = "✅"
    NOTE = "🔵"


@dataclass(frozen=True)
class Message:
    """Every string is one line of plain text, not yet escaped."""

    tone: Tone
    title: str
    summary: str
    link: str | None
    facts: dict[str, str] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    advice: str = ""
    runs: list[tuple[str, str]] = field(default_factory=list)
    """For a group: each run's name, and what happened to it."""

    @property
    def headline(self) -> str:
        return f"{self.tone.value} {self.title}"

    def listing(self, limit: int, escape: Escape = str) -> str:
        """A line a run if they are few and fit, or else their names."""
        lines = escape("\n".join(f"{name}: {detail}" for name, detail in self.runs))
        if len(self.runs) <= _MAX_DETAILED_RUNS and size(lines) <= limit:
            return lines
        return fit_names([name for name, _ in self.runs], limit, escape)

    def as_text(self, limit: int) -> str:
        """All but the title and the link. Evidence or the list of runs gets what room is left."""
        before = [
            fit(self.summary, limit // 5),
            fit("\n".join(f"{label}: {value}" for label, value in self.facts.items()), limit // 5),
        ]
        after = self.advice and "Next step: " + fit(self.advice, limit // 4)
        room = limit - size("\n\n".join([*before, "", after]))
        middle = self.listing(room) if self.runs else fit_lines(self.evidence, room, str)
        return "\n\n".join(part for part in [*before, middle, after] if part)


def compose(envelope: Envelope) -> Message:
    messages = [_compose_one(notice, envelope.link) for notice in envelope.notices]
    if len(messages) == 1:
        return messages[0]
    first = envelope.notices[0]
    names = [_who(notice) for notice in envelope.notices]
    who = f"{len(names)} runs"
    critical = any(message.tone is Tone.CRITICAL for message in messages)
    advice = {message.advice for message in messages}
    return Message(
        tone=Tone.CRITICAL if critical else messages[0].tone,
        title=_title(first["type"], who, first["data"]["alert"]),
        summary=f"The first was {names[0]}. {messages[0].summary}",
        link=envelope.link,
        # Advice that names one run's checkpoint would mislead about the others.
        advice=advice.pop() if len(advice) == 1 else "",
        runs=[(name, message.summary) for name, message in zip(names, messages, strict=True)],
    )


def _compose_one(notice: Notice, link: str | None) -> Message:
    if report := notice["data"].get("report"):
        return _compose_digest(report, link)
    run, alert = notice["data"]["run"], notice["data"]["alert"]
    who = _who(notice)
    title = _title(notice["type"], who, alert)
    if alert is None:
        summary = f"Its logs are in {run['folder']}." if run else ""
        return Message(Tone.NOTE, title, one_line(summary), link, _facts(run))
    if notice["type"] == ChangeType.RESOLVED:
        summary = f"{alert['resolution'] or 'It has passed.'} The alert was: {alert['summary']}"
        return Message(Tone.RESOLVED, title, one_line(summary), link, _facts(run))
    message = Message(
        tone=Tone.CRITICAL if alert["severity"] == "critical" else Tone.WARNING,
        title=title,
        summary=one_line(f"{alert['summary']} {_blame(alert)}".strip()),
        link=link,
        facts=_facts(run, alert),
        evidence=[one_line(part) for line in alert["evidence"] for part in line.splitlines()],
        advice=one_line(alert["advice"]),
    )
    if alert["kind"] == TEST:
        return replace(message, tone=Tone.NOTE, title=f"{who}: this is a test")
    if notice["type"] == ChangeType.FIRING and run and (earlier := _earlier_kinds(run, alert)):
        story = f"{_what(alert)} after {' and '.join(earlier)}"
        return replace(message, title=f"{who} got worse: {story}")
    return message


def _compose_digest(report: Report, link: str | None) -> Message:
    goodput, gpu_hours = report["goodput"], round(report["gpu_hours_lost"] or 0, 1)
    losses = ", ".join(f"{cost} to {cause}" for cause, cost in losses_in_words(report).items())
    hosts = "; ".join(map(host_in_words, report["hosts_blamed"]))
    sentences = [
        "No time was measured." if goodput is None else f"Goodput was {goodput:.0%}.",
        losses and f"Lost: {losses}.",
        f"That wasted {gpu_hours:,} GPU-hours." if gpu_hours else "",
        hosts and f"Hosts blamed: {hosts}.",
        *report["monitor_alerts"],
    ]
    runs = [
        (
            fit(one_line(run["name"]), _MAX_NAME_BYTES),
            fit(one_line(f"{OUTCOMES[run['outcome']]}. {run['summary']}"), _MAX_DIGEST_LINE_BYTES),
        )
        for run in report["runs"][:_MAX_DETAILED_RUNS]
    ]
    needs_someone = any(run["outcome"] == "needs_you" for run in report["runs"])
    return Message(
        tone=Tone.WARNING if needs_someone else Tone.NOTE,
        title=f"Daily report: {report['headline']}",
        summary=one_line(" ".join(filter(None, sentences))),
        link=link,
        runs=runs,
    )


def _title(type: str, who: str, alert: AlertView | None) -> str:
    return _TITLES[type].format(who=who, what=alert and _what(alert))


def _who(notice: Notice) -> str:
    run, alert = notice["data"]["run"], notice["data"]["alert"]
    name = run["name"] if run else alert["run_name"] if alert else None
    return fit(one_line(name or "trainmon"), _MAX_NAME_BYTES)


def _what(alert: AlertView) -> str:
    if rule := alert.get("rule"):
        return fit(one_line(rule), _MAX_NAME_BYTES)
    if alert["kind"] == Kind.CRASH:
        for opening, words in _NO_CRASHES.items():
            if alert["summary"].startswith(opening):
                return words
    return _KIND_WORDS.get(alert["kind"], alert["kind"].replace("_", " "))


def _blame(alert: AlertView) -> str:
    culprit = alert.get("culprit")  # A message that was queued before an upgrade has no such key.
    return f"To blame: {Culprit(**culprit).name}. {culprit['reason']}" if culprit else ""


def _earlier_kinds(run: RunView, alert: AlertView) -> list[str]:
    earlier = [
        _what(other)
        for other in run["alerts"]
        if other["incident_id"] == alert["incident_id"]
        and other["id"] < alert["id"]
        and other["kind"] != alert["kind"]
    ]
    return list(dict.fromkeys(earlier))


def _facts(run: RunView | None, alert: AlertView | None = None) -> dict[str, str]:
    if run is None:
        return {}
    last = {name: metric["last"] for name, metric in run["metrics"].items()}
    total = f" of {run['total_steps']}" if run["total_steps"] else ""
    began = alert["step"] if alert else None
    job = run.get("job")  # A message that was queued before an upgrade has no such key.
    facts = {
        "Step": None if run["step"] is None else f"{run['step']}{total}",
        "Since step": None if began in (None, run["step"]) else str(began),
        "Loss": _number(last.get(LOSS)),
        "Gradient norm": _number(last.get(GRAD_NORM)),
        "Loss scale": _number(run["loss_scale"]),
        "Overflows": str(run["overflows"] or ""),
        "Seconds a step": _number(run["seconds_per_step"]),
        "Last good checkpoint": run["last_good_checkpoint"],
        "Job": job and " on ".join(filter(None, (job["id"], job["nodes"]))),
        "Host": run["host"],
    }
    return {label: fit(one_line(value), _MAX_NAME_BYTES) for label, value in facts.items() if value}


def _number(value: JsonNumber | None) -> str | None:
    if value is None or isinstance(value, str):
        return "NaN" if value == "nan" else value
    return number_text(value)
