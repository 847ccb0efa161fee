"""What all the HTTP channels must do alike."""

import json
import logging

import pytest

from monitor.model.alerts import Culprit
from monitor.notify.channels import CHANNELS
from tests.notify.scene import hook
from tests.support.daemon import eventually
from tests.support.receiver import Reply

KEY = "R0UT1NGK3Y"
PUBLIC = "https://trainmon.example/base"


@pytest.fixture(params=[kind for kind in CHANNELS if kind != "email"])
def channel(request, receiver):
    more = {"pagerduty": {"routing_key": KEY}, "ntfy": {"token": KEY}}.get(request.param, {})
    return hook(receiver, type=request.param, **more)


def test_an_alert_says_what_happened_where_and_what_to_do(scene, receiver, channel):
    scene.notify(channel, public_url=PUBLIC + "/")
    run = scene.run("sft-7b", step=1240)
    run.log(1240, loss=float("nan"), grad_norm=3.25)
    run.fire(evidence=("step 1240 loss nan",), culprit=Culprit(3, "gpu-17", "It is stopped."))
    [request] = receiver.wait_for(1)
    assert (request.method, request.headers["content-type"]) == ("POST", "application/json")
    text = json.dumps(request.json)
    for part in ("sft-7b", "NaN since step 30", "1240", "3.25", "step 1240 loss nan"):
        assert part in text
    assert "gpu-17" in text
    assert "It is stopped." in text
    assert "Resume from checkpoint-20." in text
    assert f"{PUBLIC}/#/runs/{run.id}" in text
    [delivery] = scene.wait_for_states("delivered")
    assert (delivery["tries"], delivery["last_error"]) == (1, None)
    assert delivery["delivered_at"]


def test_retry_after_is_obeyed(scene, receiver, channel):
    receiver.answer(Reply(429, headers={"Retry-After": "2"}))
    scene.notify(channel)
    scene.run().fire()
    first, second = receiver.wait_for(2)
    assert second.at - first.at >= 2
    assert scene.wait_for_states("delivered")[0]["tries"] == 2


def test_a_server_error_is_tried_again_with_the_same_message(scene, receiver, channel):
    receiver.answer(Reply(500))
    scene.notify(channel)
    scene.run().fire()
    first, second = receiver.wait_for(2)
    assert first.body == second.body
    scene.wait_for_states("delivered")


def test_a_final_refusal_is_kept_and_the_next_alert_goes(scene, receiver, channel):
    receiver.answer(Reply(400, "invalid_payload"))
    scene.notify(channel)
    run = scene.run()
    run.fire()
    run.fire("crash")
    failed, _ = scene.wait_for_states("failed", "delivered")
    assert failed["last_error"] == "HTTP 400 Bad Request: invalid_payload"
    assert len(receiver.requests) == 2


@pytest.mark.parametrize("reply", [Reply(hang=True), Reply(drip=True)], ids=["hang", "drip"])
def test_a_reply_that_never_ends_meets_the_deadline(scene, receiver, channel, reply):
    receiver.default = reply
    scene.notify(channel, timeout=0.3)
    scene.run().fire()
    assert scene.wait_for_error() == "no answer within 0.3 s"
    receiver.default = Reply()
    scene.wait_for_states("delivered")


@pytest.mark.parametrize("trouble", ["echo", "down"])
def test_no_secret_is_logged_or_stored(scene, receiver, channel, trouble, caplog):
    caplog.set_level(logging.DEBUG)
    key = KEY if KEY in channel.values() else ""
    receiver.default = Reply(403, f"Cannot POST {receiver.url} as T0PS3CRET {key}")
    if trouble == "down":
        receiver.down()
    scene.notify({**channel, "name": None}, report_after=0)
    scene.run().fire()
    eventually(lambda: len(scene.alerts()) == 2)
    seen = caplog.text + scene.everything_stored()
    assert ("HTTP 403" if trouble == "echo" else "Connection refused") in seen
    for secret in ("T0PS3CRET", KEY, f"127.0.0.1:{receiver.port}"):
        assert secret not in seen
