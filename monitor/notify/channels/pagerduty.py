"""PagerDuty's Events API v2."""

from typing import Self

from pydantic import Field, model_validator

from monitor.model.alerts import ChangeType
from monitor.notify.channels.base import Rate, Secrets
from monitor.notify.channels.http import HttpChannel, Post
from monitor.notify.notice import Envelope, to_json
from monitor.notify.secret import Secret
from monitor.notify.text import fit
from monitor.notify.wording import Tone, compose

_SUMMARY = 1024
_SEVERITIES = {Tone.CRITICAL: "critical", Tone.WARNING: "warning"}


class PagerDuty(HttpChannel):
    # No more than 120 in any minute.
    RATE = Rate(burst=20, every=0.6)
    GROUPS = False
    STAYS_OPEN = True

    url: Secret = Field(
        Secret("https://events.pagerduty.com/v2/enqueue"), description="The Events API."
    )
    routing_key: Secret = Field(description="The integration key of a service.")

    @model_validator(mode="after")
    def _only_pages(self) -> Self:
        if self.notes or self.remind_every or self.digest_at is not None:
            raise ValueError(
                "PagerDuty takes no `notes`, `remind_every` or `digest_at`: each would page"
            )
        return self

    def look_up(self) -> Secrets:
        return {**super().look_up(), "routing_key": self.routing_key.reveal("routing_key")}

    def address(self, secrets: Secrets) -> str:
        return secrets["routing_key"]

    def post(self, envelope: Envelope, secrets: Secrets) -> Post:
        [notice] = envelope.notices
        event = {"routing_key": secrets["routing_key"], "dedup_key": envelope.thread}
        if notice["type"] == ChangeType.RESOLVED:
            return Post(secrets["url"], to_json({**event, "event_action": "resolve"}))
        message = compose(envelope)
        run, alert = notice["data"]["run"], notice["data"]["alert"]
        payload = {
            "summary": fit(f"{message.title}. {message.summary}", _SUMMARY),
            "source": (run and run["host"]) or "trainmon",
            "severity": _SEVERITIES.get(message.tone, "info"),
            "timestamp": notice["timestamp"],
            **({"component": run["name"]} if run else {}),
            **({"class": alert["kind"]} if alert else {}),
            "custom_details": {
                **message.facts,
                "Evidence": message.evidence,
                "Next step": message.advice,
            },
        }
        links = [{"href": message.link, "text": "Open in trainmon"}] if message.link else []
        trigger = {"event_action": "trigger", "client": "trainmon", "links": links}
        return Post(secrets["url"], to_json({**event, **trigger, "payload": payload}))
