"""Alerts and notes, as paragraphs."""

from collections.abc import Iterable, Mapping

from monitor.cli.display import words
from monitor.cli.display.page import Page, Part
from monitor.model.alerts import Culprit, Kind, Severity
from monitor.model.views import ActionView, AlertView, DeliveryView, NoteView

SEVERITY_STYLES = {"critical": "bold red", "warning": "yellow"}
INDENT = 4
_MARGIN = " " * INDENT
_OUTCOME_STYLES = {
    "delivered": "green",
    "succeeded": "green",
    "pending": "yellow",
    "running": "yellow",
    "failed": "red",
    "timed_out": "red",
    "interrupted": "red",
    "refused": "red",
}


def is_nan_in_training(alert: Mapping[str, object]) -> bool:
    """A NaN in evaluation alone only warns."""
    return alert["kind"] == Kind.NAN and alert["severity"] == Severity.CRITICAL


def style_of(alert: AlertView) -> str:
    return SEVERITY_STYLES.get(alert["severity"], "") if alert["state"] == "firing" else "green"


def add_headline(
    page: Page, alert: AlertView, number: int, facts: Iterable[str], *, of: str = ""
) -> None:
    state = alert["severity"] if alert["state"] == "firing" else f"{alert['severity']}, resolved"
    page.say(
        (f"{of}  " if of else "", "bold"),
        (f"{alert['kind']} ({state})", style_of(alert)),
        (f"  {words.listed(facts)}", "dim"),
        lead=(f"{number:>{INDENT - 1}} ", "bold"),
    )
    page.say(alert["summary"], lead=_MARGIN)


def add_explanation(page: Page, alert: AlertView, advice: str) -> None:
    page.quote(alert["evidence"], INDENT)
    if view := alert["culprit"]:
        culprit = Culprit(**view)
        page.say((f"To blame: {culprit.name}. ", "bold"), culprit.reason, lead=_MARGIN)
    if advice:
        page.say(advice, lead=(f"{_MARGIN}→ ", "bold"))


def add_resolution(page: Page, alert: AlertView) -> None:
    if alert["resolution"]:
        page.say(("Resolved: ", "green"), alert["resolution"], lead=_MARGIN)


def add_delivery(page: Page, delivery: DeliveryView) -> None:
    tries, error = delivery["tries"], delivery["last_error"]
    page.say(
        f"{delivery['type'].removeprefix('alert.')} to {delivery['channel']}: ",
        _outcome(delivery["state"]),
        f" after {tries} tries" if tries > 1 else "",
        f"; last error: {error}" if error else "",
        lead=_MARGIN,
        hang=f"{_MARGIN}  ",
    )


def add_action(page: Page, action: ActionView, most_lines: int | None) -> None:
    code = action["exit_code"]
    ending = f" (exit code {code})" if code else ""
    page.say(f"action {action['name']}: ", _outcome(action["state"]), ending, lead=_MARGIN)
    lines = action["output"].splitlines()
    if most_lines is not None and len(lines) > most_lines:
        lines = [f"… {words.counted(len(lines) - most_lines, 'line')} before", *lines[-most_lines:]]
    page.quote(lines, INDENT)


def add_notes(page: Page, notes: Iterable[NoteView]) -> None:
    for note in notes:
        page.say(note["text"], lead=("  ! ", "yellow"))
        if note["fix"]:
            page.say(note["fix"], lead=(f"{_MARGIN}→ ", "bold"))


def _outcome(state: str) -> Part:
    return words.spaced(state), _OUTCOME_STYLES.get(state, "dim")
