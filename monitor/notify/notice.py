"""One alert change, as it waits in the outbox and as a webhook receives it."""

import json
import time
from dataclasses import dataclass
from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from monitor.model.report import BlamedHost, Report
from monitor.model.values import COMMON_METRICS, utc_text
from monitor.model.views import AlertView, RunView

REMINDER = "alert.reminder"
DIGEST = "report.daily"
TEST = "test"
"""The kind of the alert that `trainmon test-alert` makes up."""

# Standard Webhooks advises bodies under 20 KB.
_MAX_BYTES = 19_000
_MAX_EVIDENCE_BYTES = 8_000
_LIST_LENGTHS = (32, 16, 8, 4, 2, 1)


class Subject(TypedDict):
    run: RunView | None
    alert: AlertView | None
    report: NotRequired[Report]


class Notice(TypedDict):
    type: str
    timestamp: str
    data: Subject


@dataclass(frozen=True)
class Envelope:
    """What one request carries: one notice, or several of the same type and kind."""

    id: str
    """Stays the same on every try, so that a receiver can drop repeats."""
    thread: str
    """The id of the first message that this channel got about the alert."""
    notices: list[Notice]
    public_url: str | None
    recipients: tuple[str, ...] = ()
    """If any are named, the channel's other recipients have the message already."""

    @property
    def link(self) -> str | None:
        if self.public_url is None:
            return None
        run = self.notices[0]["data"]["run"]
        page = f"#/runs/{run['id']}" if run and len(self.notices) == 1 else ""
        if self.notices[0]["type"] == DIGEST:
            page = "#/report?since=24h"
        return f"{self.public_url}/{page}"


def make_notice(type: str, at: float, run: RunView | None, alert: AlertView | None) -> Notice:
    subject = Subject(run=None, alert=alert and _bare(alert))
    notice = Notice(type=type, timestamp=utc_text(at), data=subject)
    for length in _LIST_LENGTHS:
        subject["run"] = run and _shortened(run, length)
        if len(to_json(notice)) <= _MAX_BYTES:
            break
    return notice


def digest_notice(report: Report) -> Notice:
    """Its headline and totals are of all the runs, though only the most urgent may be listed."""
    subject = Subject(run=None, alert=None)
    notice = Notice(type=DIGEST, timestamp=report["until"], data=subject)
    for length in _LIST_LENGTHS:
        hosts = [{**host, "runs": host["runs"][:length]} for host in report["hosts_blamed"]]
        subject["report"] = report.copy()
        subject["report"]["runs"] = report["runs"][:length]
        subject["report"]["hosts_blamed"] = cast(list[BlamedHost], hosts[:length])
        if len(to_json(notice)) <= _MAX_BYTES:
            break
    return notice


def unstored_alert(
    kind: str, severity: Literal["warning", "critical"], summary: str, advice: str
) -> AlertView:
    """An alert that is sent without the database, and so has no id."""
    return AlertView(
        id=0,
        run_id=None,
        run_name=None,
        incident_id=0,
        kind=kind,
        rule=None,
        severity=severity,
        state="firing",
        attempt=None,
        step=None,
        at=None,
        created_at=utc_text(time.time()),
        resolved_at=None,
        acked_at=None,
        summary=summary,
        evidence=[],
        advice=advice,
        culprit=None,
        resolution=None,
        deliveries=[],
        actions=[],
    )


def to_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="replace")


def _bare(alert: AlertView) -> AlertView:
    evidence = [line[:1000] for line in alert["evidence"]]
    while len(to_json(evidence)) > _MAX_EVIDENCE_BYTES:
        del evidence[len(evidence) // 2]
    return {**alert, "evidence": evidence, "deliveries": [], "actions": []}


def _shortened(run: RunView, length: int) -> RunView:
    """Cuts the run's lists short, but keeps the common metrics and the last good checkpoint."""
    metrics = sorted(run["metrics"], key=lambda name: name not in COMMON_METRICS)
    newest = run["checkpoints"][-length:]
    return {
        **run,
        "files": run["files"][:length],
        "notes": run["notes"][:length],
        "metrics": {name: run["metrics"][name] for name in metrics[: length + len(COMMON_METRICS)]},
        "checkpoints": [
            checkpoint
            for checkpoint in run["checkpoints"]
            if checkpoint["name"] == run["last_good_checkpoint"] or checkpoint in newest
        ],
        "alerts": [{**_bare(alert), "evidence": []} for alert in run["alerts"][-length:]],
    }
