"""Nothing lost, nothing doubled and all in order, on both databases."""

import time

import pytest

from monitor.notify import sender
from monitor.store.alerts import channels
from monitor.store.engine.delivery_tables import channels as channel_table
from monitor.store.engine.tables import alert_changes, runs
from monitor.store.runs import queries
from tests.notify.scene import Scene, hook, told
from tests.store.making import tell
from tests.support.daemon import eventually
from tests.support.postgres import PostgresServer
from tests.support.receiver import Reply


def ids(requests):
    return [request.headers["webhook-id"] for request in requests]


def age(scene, column):
    with scene.database.write() as connection:
        connection.execute(column.table.update().values({column: column - 2 * 86400}))


def test_a_receiver_that_was_down_gets_everything_in_order(either, receiver):
    receiver.down()
    either.notify(hook(receiver))
    run = either.run()
    run.resolve(run.fire("stall"))
    run.fire("nan")
    assert either.wait_for_error() == "cannot connect: Connection refused"
    receiver.up()
    either.wait_for_states("delivered", "delivered", "delivered")
    assert told(receiver.requests) == [
        ("firing", "stall"),
        ("resolved", "stall"),
        ("firing", "nan"),
    ]


def test_a_restart_ends_the_back_off_and_keeps_the_id(either, receiver):
    receiver.answer(Reply(503, headers={"Retry-After": "3000"}))
    either.notify(hook(receiver))
    either.run().fire()
    either.wait_for_error()
    either.stop()
    either.notify(hook(receiver))
    assert len(set(ids(receiver.wait_for(2)))) == 1


def test_a_change_that_no_notifier_saw_is_sent_after_a_restart(either, receiver):
    either.notify(hook(receiver), start=False)
    either.run().fire()
    either.notify(hook(receiver))
    assert told(receiver.wait_for(1)) == [("firing", "nan")]


def test_a_new_channel_hears_neither_of_old_news_nor_of_its_end(either, receiver, new_receiver):
    either.notify(hook(new_receiver(), "earlier"))
    run = either.run()
    old = run.fire("stall")
    either.drain()
    either.notify(hook(receiver))
    run.resolve(old)
    run.fire("crash", history=True)
    run.fire("nan")
    either.drain()
    assert told(receiver.requests) == [("firing", "nan")]


@pytest.mark.usefixtures("long_leases")
def test_a_new_channel_gets_what_still_fires_and_has_reached_nobody(either, receiver, new_receiver):
    run = either.run()
    run.fire("disk_low")
    age(either, alert_changes.c.created_at)
    run.fire("divergence")
    tell(either.database, queries.acknowledge, either.alerts()[1]["id"], time.time())
    run.resolve(run.fire("slowdown"))
    run.fire("crash", history=True)
    run.fire("nan")
    either.notify(hook(new_receiver(up=False), "mistyped"))
    stall = run.fire("stall")
    either.wait_for_error("mistyped")
    either.stop()

    either.notify(hook(receiver))
    either.notify(hook(receiver), elsewhere=True)
    run.resolve(stall)
    either.wait_for_states("delivered", "delivered", "delivered")
    assert told(receiver.requests) == [
        ("firing", "nan"),
        ("firing", "stall"),
        ("resolved", "stall"),
    ]


def test_two_databases_never_use_the_same_id(scene, tmp_path, receiver):
    with Scene(str(tmp_path / "other.db")) as other:
        for each in (scene, other):
            each.notify(hook(receiver))
            each.run().fire()
        assert len(set(ids(receiver.wait_for(2)))) == 2


def test_a_hanging_receiver_delays_no_other(either, receiver, new_receiver):
    stuck = new_receiver()
    stuck.default = Reply(hang=True)
    either.notify(hook(stuck, "stuck"), hook(receiver), timeout=600)
    run = either.run()
    run.fire()
    stuck.wait_for(1)
    run.fire("crash")
    assert len(receiver.wait_for(2)) == 2
    assert len(stuck.requests) == 1


@pytest.fixture
def long_leases(monkeypatch):
    """So that none runs out just because the machine is busy."""
    monkeypatch.setattr(sender, "_LEASE_SECONDS", 600)


@pytest.mark.usefixtures("long_leases")
def test_several_notifiers_send_each_alert_once_and_in_order(either, receiver, new_receiver):
    rare = new_receiver()
    either.notify(hook(receiver), elsewhere=True)
    either.notify(hook(receiver), hook(rare, "rare"), elsewhere=True)
    either.notify(hook(receiver))
    run = either.run()
    for _ in range(20):
        run.resolve(run.fire())
    rare.wait_for(40)
    either.drain()
    expected = [(a["id"], state) for a in either.alerts() for state in ("firing", "resolved")]
    for each in (receiver, rare):
        alerts = [request.json["data"]["alert"] for request in each.requests]
        assert [(alert["id"], alert["state"]) for alert in alerts] == expected


@pytest.mark.usefixtures("long_leases")
def test_a_slow_request_keeps_its_lease_and_a_stop_hands_it_on(either, receiver):
    receiver.answer(Reply(hang=True))
    first = either.notify(hook(receiver), timeout=600)
    either.run().fire()
    receiver.wait_for(1)

    def held_until():
        return tell(either.database, channels.lock, "hook", wait=True).held_until

    first_lease = held_until()
    either.notify(hook(receiver), elsewhere=True)
    eventually(lambda: held_until() > first_lease + 1)
    assert len(receiver.requests) == 1
    first.stop()
    assert len(set(ids(receiver.wait_for(2)))) == 1


def test_postgresql_may_go_away_for_a_while(receiver, caplog):
    with PostgresServer() as server, Scene(server.new_database()) as scene:

        def crash_then_accept(_):
            server.stop("immediate")
            return Reply()

        receiver.answer(crash_then_accept)
        notifier = scene.notify(hook(receiver), elsewhere=True)
        run = scene.run()
        number = run.fire()
        eventually(lambda: "channel hook is held up" in caplog.text)
        server.start()
        run.resolve(number)
        scene.wait_for_states("delivered", "delivered")
        assert told(receiver.requests) == [("firing", "nan"), ("resolved", "nan")]
        assert "the notifier has stopped" not in notifier.problems()


def test_a_message_that_always_fails_does_not_block_the_rest(either, receiver):
    receiver.default = lambda body: Reply(500 if b'"poison"' in body else 200)
    either.notify(hook(receiver), report_after=0.1)
    poisoned = either.run("poison")
    poisoned.resolve(poisoned.fire())
    either.run().fire("crash")
    either.wait_for_states("failed", "skipped", "delivered")
    accepted = [request for request in receiver.requests if request.reply.status == 200]
    assert told(accepted) == [("firing", "crash")]


def test_an_alert_goes_out_even_if_its_run_cannot_be_read(scene, receiver):
    scene.notify(hook(receiver, type="ntfy"))
    run = scene.run()
    with scene.database.write() as connection:
        connection.execute(runs.update().values(config="{"))
    run.fire()
    assert receiver.wait_for(1)[0].json["title"] == "🔴 sft: NaN"


def test_a_long_outage_loses_nothing_and_keeps_the_order(scene, receiver):
    receiver.answer(Reply(503), Reply(503))
    scene.notify(hook(receiver), report_after=0)
    run = scene.run()
    run.fire()
    run.fire("crash")
    scene.wait_for_states("delivered", "delivered")
    assert [kind for _, kind in told(receiver.requests)] == ["nan", "nan", "nan", "crash"]


def test_an_old_message_is_given_up_and_its_resolution_with_it(either, receiver):
    receiver.answer(Reply(503))
    notifier = either.notify(hook(receiver), give_up_after=0, start=False)
    run = either.run()
    run.resolve(run.fire())
    notifier.start()
    either.wait_for_states("failed", "skipped")
    assert len(receiver.requests) == 1


def test_a_failing_channel_is_reported_on_the_others_and_recovers(either, receiver, new_receiver):
    broken = new_receiver()
    broken.answer(Reply(404, "no_service"), Reply(404, "no_service"))
    either.notify(hook(broken, "broken"), hook(receiver, runs=["none"]))
    run = either.run()
    for kind in ("nan", "stall", "crash"):
        run.fire(kind)
    receiver.wait_for(2)
    either.drain()
    assert told(receiver.requests) == [("firing", "channel_failed"), ("resolved", "channel_failed")]
    report = receiver.requests[0].json["data"]
    assert report["run"] is None
    assert "broken" in report["alert"]["summary"]
    assert report["alert"]["evidence"] == ["HTTP 404 Not Found: no_service"]
    assert [kind for _, kind in told(broken.requests)] == ["nan", "stall", "crash"]


def test_a_channel_that_was_removed_long_ago_comes_back_as_new(either, receiver):
    receiver.down()
    either.notify(hook(receiver), report_after=0)
    run = either.run()
    run.fire()
    either.wait_for_error()
    either.stop()
    age(either, channel_table.c.seen_at)
    either.notify()
    either.wait_for_states("skipped")
    assert either.alerts()[1]["state"] == "resolved"
    run.fire("stall")
    age(either, alert_changes.c.created_at)
    receiver.up()
    either.notify(hook(receiver))
    run.fire("crash")
    either.drain()
    assert told(receiver.requests) == [("firing", "crash")]


def test_a_clock_that_is_set_back_holds_nothing_up(scene, receiver):
    scene.notify(hook(receiver, type="slack"))
    ahead = time.time() + 3600
    with scene.database.write() as connection:
        times = dict.fromkeys(("seen_at", "not_before", "rested_at", "held_until"), ahead)
        connection.execute(channel_table.update().values(holder="another", **times))
    scene.run().fire()
    scene.wait_for_states("delivered")


def test_stopping_can_wait_for_the_last_alert(either, receiver):
    receiver.answer(Reply(500))
    notifier = either.notify(hook(receiver), elsewhere=True)
    either.run().fire("crash")
    notifier.stop(drain_seconds=30)
    assert [request.reply.status for request in receiver.requests] == [500, 200]
    assert notifier.problems() == ["the notifier has stopped"]
