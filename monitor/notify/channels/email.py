"""E-mail over SMTP, as plain text."""

import asyncio
import contextlib
import socket
from email import policy, utils
from email.message import EmailMessage
from typing import Annotated, Literal, Self

import aiosmtplib
from pydantic import Field, field_validator, model_validator

from monitor.model.hosts import is_loopback
from monitor.notify.channels.base import Channel, PartlySent, Rate, Secrets, SendError
from monitor.notify.notice import Envelope
from monitor.notify.secret import Secret
from monitor.notify.transport import Transport, cause_of
from monitor.notify.wording import compose

_BODY_BYTES = 100_000
_DNS_SECONDS = 2.0
_PORTS = {"auto": 25, "none": 25, "starttls": 587, "tls": 465}

Address = Annotated[str, Field(pattern=r"^[^\s@<>,;]+@[^\s@<>,;]+$")]


class Email(Channel):
    RATE = Rate(burst=10, every=6.0)

    to: tuple[Address, ...] = Field(min_length=1, description="The recipients.")
    sender: Address | None = Field(None, description="By default trainmon@ this host's full name.")
    host: str = Field("localhost", pattern=r"^[\w.:-]+$", description="The SMTP server.")
    port: int | None = Field(None, ge=1, le=65535, description="By default 25, 587 or 465.")
    security: Literal["auto", "starttls", "tls", "none"] = Field(
        "auto", description="`auto` takes STARTTLS where offered, and insists on it for a login."
    )
    helo: str | None = Field(
        None, pattern=r"^[\w.:\[\]-]+$", description="By default this host's full name or address."
    )
    username: str | None = Field(None, description="For a server that needs a login.")
    password: Secret | None = Field(None, description="For a server that needs a login.")

    @field_validator("to", mode="before")
    @classmethod
    def _one_or_many(cls, to: object) -> object:
        return [to] if isinstance(to, str) else to

    @model_validator(mode="after")
    def _login_is_whole(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        return self

    def look_up(self) -> Secrets:
        return {"password": self.password.reveal("password")} if self.password else {}

    def address(self, secrets: Secrets) -> str:
        return " ".join([self.host, str(self.port), *self.to])

    async def send(self, envelope: Envelope, secrets: Secrets, transport: Transport) -> str:
        own_name = self.helo or await _own_name()
        mail = self._mail(envelope, own_name)
        security = self._security()
        client = aiosmtplib.SMTP(
            hostname=self.host,
            port=self.port or _PORTS[security],
            username=self.username,
            password=secrets.get("password"),
            use_tls=security == "tls",
            start_tls=None if security == "auto" else security == "starttls",
            tls_context=transport.tls,
            local_hostname=own_name,
            timeout=None,
        )
        try:
            await client.connect()
            refused, said = await client.send_message(mail, recipients=envelope.recipients or None)
            with contextlib.suppress(aiosmtplib.SMTPException, OSError):
                await client.quit(timeout=1)
        except (aiosmtplib.SMTPException, OSError) as error:
            raise _send_error(error) from None
        finally:
            client.close()
        if refused:
            reasons = [f"{to}: SMTP {reply.code} {reply.message}" for to, reply in refused.items()]
            deferred = tuple(to for to, reply in refused.items() if reply.code < 500)
            raise PartlySent("; ".join(reasons), deferred)
        return f"SMTP 250 {said}"

    def _security(self) -> str:
        if self.security != "auto":
            return self.security
        if self.port == _PORTS["tls"]:
            return "tls"
        if self.username:
            return "starttls"
        # A machine's own relay often offers STARTTLS with a certificate that nobody signed.
        return "none" if is_loopback(self.host) else "auto"

    def _mail(self, envelope: Envelope, own_name: str) -> EmailMessage:
        message = compose(envelope)
        mail = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
        # The parser would decode `=?…?=` in a run's name, even into a line break.
        mail["Subject"] = f"[trainmon] {message.title}".replace("=?", "= ?")
        domain = self.to[0].partition("@")[2] if own_name.startswith("[") else own_name
        mail["From"] = self.sender or f"trainmon@{domain}"
        mail["To"] = ", ".join(self.to)
        mail["Date"] = utils.formatdate(localtime=True)
        mail["Message-ID"] = f"<{envelope.id}@trainmon>"
        if envelope.thread != envelope.id:
            mail["In-Reply-To"] = mail["References"] = f"<{envelope.thread}@trainmon>"
        mail["Auto-Submitted"] = "auto-generated"
        parts = [message.as_text(_BODY_BYTES), message.link]
        mail.set_content("\n\n".join(part for part in parts if part), cte="quoted-printable")
        return mail


async def _own_name() -> str:
    """This host's full name or else its address in brackets: strict relays refuse a bare name."""
    name, aliases, addresses = socket.gethostname(), [""], ["127.0.0.1"]
    if "." not in name:
        with contextlib.suppress(OSError, UnicodeError):
            async with asyncio.timeout(_DNS_SECONDS):
                name, aliases, addresses = await asyncio.to_thread(socket.gethostbyname_ex, name)
    full = (each for each in (name, *aliases) if "." in each and not each.startswith("localhost"))
    return next(full, f"[{addresses[0]}]")


def _send_error(error: Exception) -> SendError:
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        error = min(error.recipients, key=lambda refused: refused.code)
    if isinstance(error, aiosmtplib.SMTPResponseException):
        said = f"SMTP {error.code} {error.message}"
        looked_at = isinstance(error, aiosmtplib.SMTPDataError)
        return SendError(said, final=error.code >= 500, unreachable=not looked_at)
    if isinstance(error, OSError):
        return SendError(f"cannot connect: {cause_of(error)}", unreachable=True)
    return SendError(f"SMTP failed: {error}", unreachable=True)
