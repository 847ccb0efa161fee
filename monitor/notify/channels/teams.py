"""Microsoft Teams Workflows, as an Adaptive Card."""

from collections.abc import Iterator

from monitor.notify.channels.base import Rate, Secrets
from monitor.notify.channels.http import HttpChannel, Post
from monitor.notify.notice import Envelope, to_json
from monitor.notify.text import fit, fit_lines
from monitor.notify.wording import Message, compose

# A message may hold about 28 KB. These shares stay below that even if JSON doubles every byte.
_PROSE = 1500
_EVIDENCE = 3000
_LISTING = 8000

Element = dict[str, object]


class Teams(HttpChannel):
    # The Flow bot may post 25 cards in 300 s, and the webhook answers before the flow has run.
    RATE = Rate(burst=10, every=20.0)

    def post(self, envelope: Envelope, secrets: Secrets) -> Post:
        message = compose(envelope)
        link = {"type": "Action.OpenUrl", "title": "Open in trainmon", "url": message.link}
        card = {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "msteams": {"width": "Full"},
            "body": list(_body(message)),
            "actions": [link] if message.link else [],
        }
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return Post(secrets["url"], to_json({"type": "message", "attachments": [attachment]}))


def _body(message: Message) -> Iterator[Element]:
    yield _paragraph(message.headline, weight="Bolder", size="Medium")
    yield _paragraph(fit(message.summary, _PROSE))
    for line in message.listing(_LISTING).splitlines():
        yield _paragraph(line)
    if message.facts:
        facts = "  ·  ".join(f"{label}: {value}" for label, value in message.facts.items())
        yield _paragraph(facts, isSubtle=True)
    if message.evidence:
        yield _paragraph(fit_lines(message.evidence, _EVIDENCE), fontType="Monospace", size="Small")
    if message.advice:
        yield _paragraph(fit(f"Next step: {message.advice}", _PROSE))


def _paragraph(text: str, **style: object) -> Element:
    """A TextRun is the one kind of text in a card that is never read as Markdown."""
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}
