import asyncio
import email
import email.policy
import logging
import socket
from contextlib import ExitStack

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.daemon import eventually

PASSWORD = "T0PS3CRET"
HANG = object()


class Mailbox(Controller):
    """An SMTP server on a loopback port of the system's choosing."""

    def __init__(self, **options):
        self.mails, self.envelopes, self.replies = [], [], []
        self.refused, self.greetings = {}, []
        self._socket = socket.create_server(("127.0.0.1", 0))
        port = self._socket.getsockname()[1]
        super().__init__(
            self, "127.0.0.1", port, server_hostname="mail", ready_timeout=30, **options
        )

    def _create_server(self):
        return self.loop.create_server(
            self._factory_invoker, sock=self._socket, ssl=self.ssl_context
        )

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        self.greetings.append(session.host_name)
        if address not in self.refused:
            envelope.rcpt_tos.append(address)
        return self.refused.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        reply = self.replies.pop(0) if self.replies else "250 queued"
        if reply is HANG:
            await asyncio.Event().wait()
        self.envelopes.append(envelope)
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return reply

    def channel(self, **more):
        where = {"host": "127.0.0.1", "port": self.port, "to": ["a@example.org", "b@example.org"]}
        return {"type": "email", "name": "hook", **where, **more}

    def wait_for(self, count):
        return eventually(lambda: len(self.mails) >= count and self.mails)


@pytest.fixture
def new_mailbox():
    with ExitStack() as stack:

        def start(**options):
            mailbox = Mailbox(**options)
            mailbox.start()
            stack.callback(mailbox.stop)
            return mailbox

        yield start


def check_login(server, session, envelope, mechanism, given):
    return AuthResult(success=tuple(given) == (b"me", PASSWORD.encode()), handled=False)


def test_an_alert_and_its_resolution_make_one_thread(scene, new_mailbox):
    mailbox = new_mailbox()
    scene.notify(mailbox.channel(sender="mon@example.org"), public_url="http://t.example")
    run = scene.run("läuft")
    run.resolve(run.fire(evidence=("loss nan █▌", ".", "x" * 2000)))
    firing, resolved = mailbox.wait_for(2)
    assert mailbox.envelopes[0].rcpt_tos == ["a@example.org", "b@example.org"]
    assert (firing["From"], firing["Subject"]) == ("mon@example.org", "[trainmon] läuft: NaN")
    assert firing.get_content_type() == "text/plain"
    for part in ("NaN since step 30", "Step: 100 of 1000", "loss nan █▌", "Next step: Resume"):
        assert part in firing.get_content()
    assert f"http://t.example/#/runs/{run.id}" in firing.get_content()
    assert resolved["In-Reply-To"] == firing["Message-ID"]


@pytest.mark.parametrize("name", ["x\r\nBcc: e@e.example", "=?utf-8?q?x=0D=0ABcc:_e@e.example?="])
def test_a_runs_name_adds_no_header(scene, new_mailbox, name):
    mailbox = new_mailbox()
    scene.notify(mailbox.channel())
    scene.run(name).fire()
    [mail] = mailbox.wait_for(1)
    assert "Bcc" not in mail
    assert "Bcc" in mail["Subject"]
    assert "\n" not in mail["Subject"]
    assert len(mailbox.envelopes[0].rcpt_tos) == 2


def test_a_passing_refusal_is_tried_again_and_a_final_one_is_not(scene, new_mailbox):
    mailbox = new_mailbox()
    mailbox.replies += ["451 later", "250 queued", "554 spam"]
    scene.notify(mailbox.channel())
    run = scene.run()
    run.fire()
    run.fire("crash")
    delivered, failed = scene.wait_for_states("delivered", "failed")
    assert (delivered["tries"], failed["last_error"]) == (2, "SMTP 554 spam")
    assert mailbox.mails[0]["Message-ID"] == mailbox.mails[1]["Message-ID"]


def test_a_deferred_recipient_is_tried_again_and_delays_no_other(scene, new_mailbox):
    mailbox = new_mailbox()
    mailbox.refused["b@example.org"] = "450 greylisted"
    scene.notify(mailbox.channel())
    run = scene.run()
    run.fire()
    run.fire("crash")
    mailbox.wait_for(2)
    eventually(lambda: [delivery["tries"] > 1 for delivery in scene.deliveries()] == [True, True])
    waiting, _ = scene.wait_for_states("pending", "pending")
    assert "450 greylisted" in waiting["last_error"]
    mailbox.refused.clear()
    scene.wait_for_states("delivered", "delivered")
    recipients = [envelope.rcpt_tos for envelope in mailbox.envelopes]
    assert recipients == [["a@example.org"]] * 2 + [["b@example.org"]] * 2
    assert len({mail["Message-ID"] for mail in mailbox.mails}) == 2


def test_a_recipient_who_is_refused_for_good_is_named(scene, new_mailbox, caplog):
    mailbox = new_mailbox()
    mailbox.refused["b@example.org"] = "550 no such user"
    scene.notify(mailbox.channel())
    scene.run().fire()
    [delivery] = scene.wait_for_states("delivered")
    assert delivery["last_error"] == "b@example.org: SMTP 550 no such user"
    assert "b@example.org" in caplog.text


@pytest.mark.parametrize(
    ("full_name", "settings", "greeting", "sender"),
    [
        ("trainmon", {}, "[127.0.0.1]", "trainmon@example.org"),
        ("trainmon.hpc.example", {}, "trainmon.hpc.example", "trainmon@trainmon.hpc.example"),
        ("trainmon", {"helo": "hpc.example"}, "hpc.example", "trainmon@hpc.example"),
    ],
)
def test_a_host_with_no_domain_greets_as_a_strict_relay_wants(
    scene, new_mailbox, monkeypatch, full_name, settings, greeting, sender
):
    mailbox = new_mailbox()
    monkeypatch.setattr(socket, "gethostname", lambda: "trainmon")
    monkeypatch.setattr(socket, "gethostbyname_ex", lambda _: (full_name, [], ["127.0.0.1"]))
    scene.notify(mailbox.channel(**settings))
    scene.run().fire()
    mailbox.wait_for(1)
    assert (mailbox.greetings[0], mailbox.envelopes[0].mail_from) == (greeting, sender)


def test_a_server_that_hangs_meets_the_deadline(scene, new_mailbox):
    mailbox = new_mailbox()
    mailbox.replies += [HANG] * 50
    scene.notify(mailbox.channel(), timeout=0.5)
    scene.run().fire()
    assert scene.wait_for_error() == "no answer within 0.5 s"
    mailbox.replies.clear()
    scene.wait_for_states("delivered")


@pytest.mark.parametrize(("password", "state"), [(PASSWORD, "delivered"), ("WR0NG1", "failed")])
def test_a_login_goes_over_starttls(scene, new_mailbox, authority, caplog, password, state):
    caplog.set_level(logging.DEBUG, "monitor")
    ca_file, tls = authority
    mailbox = new_mailbox(
        tls_context=tls, require_starttls=True, auth_required=True, authenticator=check_login
    )
    scene.notify(mailbox.channel(username="me", password=password), ca_file=ca_file)
    scene.run().fire()
    scene.wait_for_states(state)
    assert password not in caplog.text + scene.everything_stored()


def test_a_password_is_never_sent_in_the_clear(scene, new_mailbox):
    mailbox = new_mailbox(auth_require_tls=False, authenticator=check_login)
    scene.notify(mailbox.channel(username="me", password=PASSWORD))
    scene.run().fire()
    assert "STARTTLS" in scene.wait_for_error()
    assert not mailbox.mails


def test_tls_from_the_first_byte_needs_a_trusted_certificate(scene, new_mailbox, authority):
    ca_file, tls = authority
    mailbox = new_mailbox(ssl_context=tls)
    scene.notify(mailbox.channel(security="tls"))
    scene.run().fire()
    assert "certificate is not trusted" in scene.wait_for_error()
    scene.stop()
    scene.notify(mailbox.channel(security="tls"), ca_file=ca_file)
    scene.wait_for_states("delivered")


def test_a_burst_is_one_mail(scene, new_mailbox):
    mailbox = new_mailbox()
    notifier = scene.notify(mailbox.channel(), start=False)
    for number in range(60):
        scene.run(f"run-{number}.").fire("stall")
    notifier.start()
    scene.drain()
    [mail] = mailbox.mails
    assert mail["Subject"] == "[trainmon] 60 runs: stall"
    assert all(f"run-{number}." in mail.get_content() for number in range(60))
