"""ntfy push notifications."""

import re

import httpx
from pydantic import Field

from monitor.model.errors import TrainmonError
from monitor.notify.channels.base import Rate, Secrets
from monitor.notify.channels.http import HttpChannel, Post
from monitor.notify.notice import Envelope, to_json
from monitor.notify.secret import Secret
from monitor.notify.text import fit
from monitor.notify.wording import Tone, compose

# Over 4,096 bytes a message becomes an attachment. The server also caps the whole JSON body at
# twice that, which a message of quotes and backslashes could otherwise reach.
_MESSAGE_BYTES = 3500
_TITLE_BYTES = 200
_PRIORITIES = {Tone.CRITICAL: 5, Tone.WARNING: 4, Tone.RESOLVED: 3, Tone.NOTE: 2}


class Ntfy(HttpChannel):
    RATE = Rate(burst=60, every=5.0)

    url: Secret = Field(description="The topic's URL, as in https://ntfy.sh/TOPIC.")
    token: Secret | None = Field(None, description="An access token, for a protected topic.")

    def look_up(self) -> Secrets:
        secrets = super().look_up()
        secrets["topic"] = _split(secrets["url"])[1]
        if not re.fullmatch(r"[-_A-Za-z0-9]{1,64}", secrets["topic"]):
            raise TrainmonError("url must end in a topic of letters, digits, - and _")
        if self.token:
            secrets["token"] = self.token.reveal("token")
        return secrets

    def post(self, envelope: Envelope, secrets: Secrets) -> Post:
        message = compose(envelope)
        root, topic = _split(secrets["url"])
        body = {
            "topic": topic,
            "title": fit(message.headline, _TITLE_BYTES),
            "message": message.as_text(_MESSAGE_BYTES),
            "priority": _PRIORITIES[message.tone],
            **({"click": message.link} if message.link else {}),
        }
        headers = {"Authorization": f"Bearer {secrets['token']}"} if "token" in secrets else {}
        return Post(root, to_json(body), headers)


def _split(topic_url: str) -> tuple[str, str]:
    """JSON goes to the server's root, with the topic inside."""
    url = httpx.URL(topic_url)
    root, _, topic = url.path.rstrip("/").rpartition("/")
    return str(url.copy_with(path=f"{root}/")), topic
