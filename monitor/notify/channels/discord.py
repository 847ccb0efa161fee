"""Discord webhooks, as one embed."""

import json
import re

import httpx

from monitor.notify.channels.base import Answer, Rate, Secrets
from monitor.notify.channels.http import HttpChannel, Post
from monitor.notify.notice import Envelope, to_json
from monitor.notify.text import fit, fit_lines, size, without_backticks
from monitor.notify.wording import Message, Tone, compose

# Discord's limits, in characters. With these shares an embed stays under its 6,000 in all.
_TITLE = 256
_DESCRIPTION = 4096
_PROSE = 1000
_FIELD = 120
_FOOTER = 300
_COLOURS = {
    Tone.CRITICAL: 0xD92D20,
    Tone.WARNING: 0xF79009,
    Tone.RESOLVED: 0x12B76A,
    Tone.NOTE: 0x2E90FA,
}
_HOST_WITH_DOMAIN = re.compile(r".+\.[a-z][a-z0-9-]+")
_MARKUP = re.compile(r"[\\*_~`|<>\[\]#@]")


class Discord(HttpChannel):
    RATE = Rate(burst=5, every=2.0)
    # Discord restricts senders that keep posting to a webhook that is gone.
    GONE = frozenset({401, 404})

    def post(self, envelope: Envelope, secrets: Secrets) -> Post:
        message = compose(envelope)
        embed = {
            "title": fit(message.headline, _TITLE, _escape),
            "description": _description(message),
            "color": _COLOURS[message.tone],
            "fields": [
                {"name": label, "value": fit(value, _FIELD, _escape), "inline": True}
                for label, value in message.facts.items()
            ],
            **_link(message.link),
        }
        # Without `wait`, a message that was not saved looks like a success.
        url = httpx.URL(secrets["url"]).copy_set_param("wait", "true")
        return Post(str(url), to_json({"embeds": [embed], "allowed_mentions": {"parse": []}}))

    def retry_after(self, answer: Answer) -> float | None:
        try:
            seconds = float(json.loads(answer.body)["retry_after"])
        except (ValueError, LookupError, TypeError):
            return answer.retry_after
        return seconds if seconds > 0 else answer.retry_after


def _link(url: str | None) -> dict[str, object]:
    """Discord refuses a whole message whose `url` has no top-level domain, as `login1` has not."""
    if url is None:
        return {}
    if _HOST_WITH_DOMAIN.fullmatch(httpx.URL(url).host):
        return {"url": url}
    return {"footer": {"text": fit(url, _FOOTER)}}


def _description(message: Message) -> str:
    summary = fit(message.summary, _PROSE, _escape)
    advice = message.advice and f"**Next step:** {fit(message.advice, _PROSE, _escape)}"
    room = _DESCRIPTION - size(f"{summary}\n\n```\n\n```\n\n{advice}")
    if message.evidence:
        middle = f"```\n{fit_lines(message.evidence, room, without_backticks)}\n```"
    else:
        middle = message.listing(room, _escape)
    return "\n\n".join(part for part in (summary, middle, advice) if part)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
