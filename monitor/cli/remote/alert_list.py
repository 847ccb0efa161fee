"""Alerts as `trainmon alerts` lists them: oldest first, so that the newest is by the prompt."""

from collections.abc import Mapping, Sequence

from monitor.cli.display import alerts as display
from monitor.cli.display import words
from monitor.cli.display.page import Page
from monitor.cli.remote.daemons import Daemons
from monitor.client.http import Client
from monitor.model.views import AlertView

RECENT_SETTLED = 10
OUTPUT_LINES = 5


def print_alerts(
    daemons: Daemons, found: Mapping[Client, Sequence[AlertView]], *, in_full: bool, narrowed: bool
) -> None:
    page = Page()
    for client, alerts in found.items():
        daemons.introduce(page, client)
        settled = [alert["id"] for alert in alerts if _is_settled(alert)]
        hidden = set() if in_full else set(settled[:-RECENT_SETTLED])
        if not alerts:
            page.say("No alert matches." if narrowed else "No alerts.")
        if hidden:
            older = words.counted(len(hidden), "older resolved alert")
            page.say((f"--verbose also shows {older}.", "dim"))
        for alert in alerts:
            if alert["id"] not in hidden:
                _add_alert(page, alert, in_full)
    page.show()


def _is_settled(alert: AlertView) -> bool:
    is_owed = any(delivery["state"] == "pending" for delivery in alert["deliveries"])
    return alert["state"] == "resolved" and not is_owed


def _add_alert(page: Page, alert: AlertView, in_full: bool) -> None:
    facts = [
        "" if alert["step"] is None else f"step {alert['step']:,}",
        words.local_time(alert["created_at"]),
        "acknowledged" if alert["acked_at"] else "",
    ]
    page.gap()
    display.add_headline(page, alert, alert["id"], facts, of=alert["run_name"] or "trainmon itself")
    if in_full:
        display.add_explanation(page, alert, alert["advice"])
    display.add_resolution(page, alert)
    for delivery in alert["deliveries"]:
        display.add_delivery(page, delivery)
    for action in alert["actions"]:
        display.add_action(page, action, None if in_full else OUTPUT_LINES)
