"""Plain webhooks, by the Standard Webhooks specification."""

import base64
import hmac
import time

from pydantic import Field

from monitor.model.errors import TrainmonError
from monitor.notify.channels.base import Secrets
from monitor.notify.channels.http import HttpChannel, Post
from monitor.notify.notice import Envelope, to_json
from monitor.notify.secret import Secret


class Webhook(HttpChannel):
    GROUPS = False
    GONE = frozenset({410})

    secret: Secret | None = Field(None, description="Signs each request: `whsec_` and base64.")

    def look_up(self) -> Secrets:
        secrets = super().look_up()
        if self.secret:
            secrets["secret"] = self.secret.reveal("secret")
            _signing_key(secrets["secret"])
        return secrets

    def post(self, envelope: Envelope, secrets: Secrets) -> Post:
        [notice] = envelope.notices
        link = {"url": envelope.link} if envelope.link else {}
        body = to_json({**notice, "data": {**notice["data"], **link}})
        now = str(int(time.time()))
        headers = {"webhook-id": envelope.id, "webhook-timestamp": now}
        if "secret" in secrets:
            signed = f"{envelope.id}.{now}.".encode() + body
            digest = hmac.digest(_signing_key(secrets["secret"]), signed, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        return Post(secrets["url"], body, headers)


def _signing_key(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise TrainmonError("secret must be base64, as from: echo whsec_$(openssl rand -base64 32)")
    return key
