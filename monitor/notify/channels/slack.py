"""Slack incoming webhooks, in Block Kit."""

import html
import textwrap
from collections.abc import Iterator

from monitor.notify.channels.base import Rate, Secrets
from monitor.notify.channels.http import HttpChannel, Post
from monitor.notify.notice import Envelope, to_json
from monitor.notify.text import fit, fit_lines, without_backticks
from monitor.notify.wording import Message, compose

# Block Kit's limits, in characters.
_HEADER = 150
_SECTION = 3000
_LISTING = 4 * _SECTION
_FENCE = "```"

Block = dict[str, object]


class Slack(HttpChannel):
    RATE = Rate(burst=1, every=1.0)

    def post(self, envelope: Envelope, secrets: Secrets) -> Post:
        message = compose(envelope)
        body = {
            # This is what a phone shows as the notification.
            "text": fit(f"{message.headline}. {message.summary}", _SECTION, _escape),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "blocks": list(_blocks(message)),
        }
        return Post(secrets["url"], to_json(body))


def _blocks(message: Message) -> Iterator[Block]:
    yield {"type": "header", "text": _plain(fit(message.headline, _HEADER, _escape))}
    if message.summary:
        yield _section(_plain(fit(message.summary, _SECTION, _escape)))
    listing = message.listing(_LISTING, _escape)
    for part in textwrap.wrap(listing, _SECTION, replace_whitespace=False, break_on_hyphens=False):
        yield _section(_plain(part))
    if message.facts:
        # Fields would take two lines each on a phone.
        facts = "  ·  ".join(f"{label}: {value}" for label, value in message.facts.items())
        yield {"type": "context", "elements": [_plain(fit(facts, _SECTION, _escape))]}
    if message.evidence:
        lines = fit_lines(message.evidence, _SECTION - 2 * len(_FENCE), _escape_code)
        yield _section(_marked_up(_FENCE + lines + _FENCE))
    if message.advice:
        yield _section(_plain(fit(f"Next step: {message.advice}", _SECTION, _escape)))
    if message.link:
        yield _section(_marked_up(f"<{_escape(message.link)}|Open in trainmon>"))


def _section(text: Block) -> Block:
    return {"type": "section", "text": text}


def _plain(text: str) -> Block:
    """Slack has no escape for `*` and `_`, so prose with names in it goes unformatted."""
    return {"type": "plain_text", "text": text, "emoji": False}


def _marked_up(text: str) -> Block:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _escape_code(text: str) -> str:
    return _escape(without_backticks(text))
