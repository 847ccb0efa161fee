"""E-mail over SMTP, as plain text."""

import contextlib
import socket
from email import policy, utils
from email.message import EmailMessage
from typing import Annotated, Literal, Self

import aiosmtplib
from pydantic import Field, field_validator, model_validator

from monitor.model.hosts import is_loopback
from monitor.notify.channels.base import Channel, Rate, Secrets, SendError
from monitor.notify.notice import Envelope
from monitor.notify.secret import Secret
from monitor.notify.transport import Transport, cause_of
from monitor.notify.wording import compose

_BODY_BYTES = 100_000
_PORTS = {"auto": 25, "none": 25, "starttls": 587, "tls": 465}

Address = Annotated[str, Field(pattern=r"^[^\s@<>,;]+@[^\s@<>,;]+$")]


class Email(Channel):
    RATE = Rate(burst=10, every=6.0)

    to: tuple[Address, ...] = Field(min_length=1, description="The recipients.")
    sender: Address | None = Field(None, description="By default trainmon@ this host.")
    host: str = Field("localhost", pattern=r"^[\w.:-]+$", description="The SMTP server.")
    port: int | None = Field(None, ge=1, le=65535, description="By default 25, 587 or 465.")
    security: Literal["auto", "starttls", "tls", "none"] = Field(
        "auto", description="`auto` takes STARTTLS where offered, and insists on it for a login."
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
        mail = self._mail(envelope)
        security = self._security()
        client = aiosmtplib.SMTP(
            hostname=self.host,
            port=self.port or _PORTS[security],
            username=self.username,
            password=secrets.get("password"),
            use_tls=security == "tls",
            start_tls=None if security == "auto" else security == "starttls",
            tls_context=transport.tls,
            # Asking for the full name can hang for as long as DNS does.
            local_hostname=socket.gethostname(),
            timeout=None,
        )
        try:
            await client.connect()
            refused, said = await client.send_message(mail)
            with contextlib.suppress(aiosmtplib.SMTPException, OSError):
                await client.quit(timeout=1)
        except (aiosmtplib.SMTPException, OSError) as error:
            raise _send_error(error) from None
        finally:
            client.close()
        return f"SMTP 250 {said}" + (f", but not for {', '.join(refused)}" if refused else "")

    def _security(self) -> str:
        if self.security != "auto":
            return self.security
        if self.port == _PORTS["tls"]:
            return "tls"
        if self.username:
            return "starttls"
        # A machine's own relay often offers STARTTLS with a certificate that nobody signed.
        return "none" if is_loopback(self.host) else "auto"

    def _mail(self, envelope: Envelope) -> EmailMessage:
        message = compose(envelope)
        mail = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
        # The parser would decode `=?…?=` in a run's name, even into a line break.
        mail["Subject"] = f"[trainmon] {message.title}".replace("=?", "= ?")
        mail["From"] = self.sender or f"trainmon@{socket.gethostname()}"
        mail["To"] = ", ".join(self.to)
        mail["Date"] = utils.formatdate(localtime=True)
        mail["Message-ID"] = f"<{envelope.id}@trainmon>"
        if envelope.thread != envelope.id:
            mail["In-Reply-To"] = mail["References"] = f"<{envelope.thread}@trainmon>"
        mail["Auto-Submitted"] = "auto-generated"
        parts = [message.as_text(_BODY_BYTES), message.link]
        mail.set_content("\n\n".join(part for part in parts if part), cte="quoted-printable")
        return mail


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
