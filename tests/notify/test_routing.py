"""Routes, silences, reminders, notes and grouping."""

import json
import time

import pytest

from monitor.model.alerts import ChangeType
from monitor.model.errors import TrainmonError
from monitor.model.run import Status
from monitor.store.alerts import silences
from monitor.store.engine.tables import runs
from monitor.store.runs import queries
from tests.notify.scene import hook, told
from tests.store.making import ask, tell
from tests.support.receiver import Reply


def test_a_channel_hears_only_of_its_runs_kinds_and_severity(scene, receiver):
    route = {"runs": ["sft-*"], "kinds": ["nan", "slowdown"], "min_severity": "critical"}
    scene.notify(hook(receiver, **route))
    ours, theirs = scene.run("sft-7b"), scene.run("dpo-7b")
    theirs.resolve(theirs.fire())
    ours.resolve(ours.fire("stall"))
    ours.resolve(ours.fire("slowdown", "warning"))
    ours.resolve(ours.fire())
    scene.drain()
    assert told(receiver.requests) == [("firing", "nan"), ("resolved", "nan")]


def test_a_warning_that_turns_critical_is_news_to_a_critical_channel(scene, receiver):
    scene.notify(hook(receiver, min_severity="critical"))
    run = scene.run()
    run.worsen(run.fire("loss_scale_collapse", "warning"))
    scene.drain()
    assert told(receiver.requests) == [("firing", "loss_scale_collapse")]


def test_notes_go_only_to_channels_that_ask(scene, receiver, new_receiver):
    chat = new_receiver()
    scene.notify(hook(receiver), hook(chat, "chat", "ntfy", notes=["finished"], runs=["sft"]))
    for run in (scene.run("sft"), scene.run("other")):
        with scene.writer() as writer:
            writer.announce_run(run.id, ChangeType.RUN_STARTED)
            writer.announce_run(run.id, ChangeType.RUN_FINISHED)
    scene.drain()
    assert [request.json["title"] for request in chat.requests] == ["🔵 sft finished"]
    assert not receiver.requests


def test_a_critical_alert_is_repeated_until_it_is_acknowledged(either, receiver):
    either.notify(hook(receiver, remind_every=0.3))
    run = either.run()
    run.fire("slowdown", "warning")
    run.fire("nan")
    _, firing, reminder, *_ = receiver.wait_for(3)
    assert told([reminder]) == [("reminder", "nan")]
    assert reminder.at - firing.at >= 0.29
    tell(either.database, queries.acknowledge, either.alerts()[1]["id"], time.time())
    run.fire("crash")
    receiver.wait_for(2, where=lambda request: told([request]) == [("reminder", "crash")])
    said = told(receiver.requests)
    assert ("reminder", "nan") not in said[said.index(("firing", "crash")) :]
    assert ("reminder", "slowdown") not in said


def test_a_reminder_that_is_still_waiting_is_dropped_by_an_acknowledgement(scene, receiver):
    receiver.answer(Reply())
    receiver.default = Reply(503)
    scene.notify(hook(receiver, remind_every=0.05))
    scene.run().fire()
    receiver.wait_for(2)
    tell(scene.database, queries.acknowledge, scene.alerts()[0]["id"], time.time())
    scene.wait_for_states("delivered", "skipped")


def test_what_still_fires_when_a_silence_is_lifted_is_sent_once(either, receiver):
    silence = either.silence(run="sft*")
    either.notify(hook(receiver))
    run = either.run()
    stall = run.fire("stall")
    run.worsen(run.fire("loss_scale_collapse", "warning"))
    either.wait_for_states("silenced", "silenced", "silenced")
    run.resolve(stall)
    either.run("other").fire()
    either.drain()
    either.notify(hook(receiver))
    assert told(receiver.requests) == [("firing", "nan")]
    assert tell(either.database, silences.delete, silence)
    either.wait_for_states("skipped", "delivered", "skipped", "delivered")
    assert told(receiver.requests)[1:] == [("firing", "loss_scale_collapse")]
    assert receiver.requests[1].json["data"]["alert"]["severity"] == "critical"


def test_a_silence_runs_out_by_itself(scene, receiver):
    scene.notify(hook(receiver))
    run = scene.run()
    began = time.monotonic()
    scene.silence(1.5, kind="nan")
    run.fire()
    assert receiver.wait_for(1)[0].at - began >= 1.49
    assert ask(scene.database, silences.active, time.time()) == []


def test_a_resolution_passes_a_silence_to_where_its_alert_went(scene, receiver):
    scene.notify(hook(receiver))
    run = scene.run()
    number = run.fire()
    receiver.wait_for(1)
    scene.silence()
    run.resolve(number)
    assert told(receiver.wait_for(2))[1] == ("resolved", "nan")


@pytest.mark.parametrize(
    ("wrong", "words"),
    [({"kind": "nans"}, "no kind"), ({"seconds": -1}, "future"), ({"seconds": 1e30}, "9999")],
)
def test_a_silence_that_makes_no_sense_is_refused(scene, wrong, words):
    with pytest.raises(TrainmonError, match=words):
        scene.silence(**wrong)


def test_a_name_with_brackets_can_be_silenced_as_written(scene):
    scene.silence(run="sweep[3]")
    in_force = ask(scene.database, silences.active, time.time())
    assert silences.covers(in_force, "sweep[3]", "nan")
    assert not silences.covers(in_force, None, "channel_failed")


def test_a_name_with_brackets_can_be_routed_as_written(scene, receiver):
    scene.notify(hook(receiver, runs=["sweep[3]"]))
    scene.run("sweep[3]").fire()
    scene.drain()
    assert told(receiver.requests) == [("firing", "nan")]


def go_quiet(scene):
    with scene.database.write() as connection:
        connection.execute(runs.update().values(updated_at=time.time() - 120))


def test_two_hundred_stalls_are_one_message_that_lists_them(scene, receiver, new_receiver):
    chats = {kind: new_receiver() for kind in ("slack", "discord", "teams", "ntfy")}
    sweep = [scene.run(f"sweep-{number:03}") for number in range(200)]
    go_quiet(scene)
    scene.notify(
        hook(receiver), *(hook(r, kind, kind) for kind, r in chats.items()), group_wait=600
    )
    for run in sweep:
        run.fire("stall")
    assert len(receiver.wait_for(200, timeout=60)) == 200
    scene.drain()
    for kind, chat in chats.items():
        [request] = chat.requests
        text = json.dumps(request.json)
        assert "200 runs: stall" in text
        assert all(f"sweep-{number:03}" in text for number in range(200)), kind


def test_a_list_too_long_for_the_service_says_how_many_are_left_out(scene, receiver):
    notifier = scene.notify(hook(receiver, type="discord"), group_wait=0, start=False)
    for number in range(70):
        scene.run(f"{number:02}" + "x" * 68).fire()
    notifier.start()
    description = receiver.wait_for(1)[0].json["embeds"][0]["description"]
    listing = description.split("\n\n")[1]
    assert len(description) <= 4096
    assert listing.endswith(f" and {70 - listing.count('x' * 68)} more")


def test_a_burst_goes_once_it_has_settled_and_so_does_its_end(either, receiver):
    sweep = [either.run(f"run-{number}", status=Status.STALLED) for number in range(4)]
    notifier = either.notify(hook(receiver, type="ntfy"), group_wait=0.3, start=False)
    numbers = [run.fire("stall", summary=f"No step in {run.id}.") for run in sweep]
    notifier.start()
    [burst] = receiver.wait_for(1)
    assert f"run-3: No step in {sweep[3].id}." in burst.json["message"]
    either.drain()
    either.notify(hook(receiver, type="ntfy"), group_wait=600)
    for waiting, (run, number) in enumerate(zip(sweep, numbers, strict=True), 1):
        run.resolve(number)
        either.wait_for_states(*["delivered", "pending"] * waiting, *["delivered"] * (4 - waiting))
    either.drain()
    titles = [request.json["title"] for request in receiver.requests]
    assert titles == ["🔴 4 runs: stall", "✅ 4 runs: stall resolved"]


@pytest.mark.parametrize("kind", ["stall", "nan"])
def test_a_lone_critical_alert_is_not_held(scene, receiver, kind):
    scene.notify(hook(receiver, type="slack"), group_wait=600)
    run, *_ = [scene.run(f"run-{number}", seconds_per_step=60.0) for number in range(5)]
    run.fire(kind)
    assert "run-0" in receiver.wait_for(1)[0].json["text"]


def test_a_lone_critical_alert_does_not_wait_behind_a_burst(scene, receiver):
    sweep = [scene.run(f"run-{number}") for number in range(6)]
    go_quiet(scene)
    scene.notify(hook(receiver, type="ntfy"), group_wait=600)
    for run in sweep[:3]:
        run.fire("stall")
    scene.wait_for_states("pending", "pending", "pending")
    sweep[3].fire("nan")
    titles = [request.json["title"] for request in receiver.wait_for(2)]
    assert titles == ["🔴 3 runs: stall", "🔴 run-3: NaN"]
