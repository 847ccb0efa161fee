"""Alerts, and what the change log says should be sent."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from monitor.model.alerts import ChangeType, Kind, Severity
from monitor.store.alerts.alert_log import AlertLog
from monitor.store.engine.database import Database
from monitor.store.runs import queries, recall
from tests.store.making import NOW, ask, change, new_run, tell, writing

FIRING, UPDATED, RESOLVED, REVISED = list(ChangeType)[:4]
HISTORY, LIVE, CAUGHT_UP = "history", "live", "caught up"


def log(database):
    return ask(database, queries.changes, 0, 100)


def test_an_incident_comes_back_to_the_detectors_and_shows_to_users(database):
    run_id = new_run(database)
    collapse = change(kind=Kind.LOSS_SCALE_COLLAPSE, step=2**40, at=86400.5, evidence=("a", "b"))
    nan = change(number=2, incident=1)
    cured = change(RESOLVED, number=2, incident=1, resolution="A new attempt is training.")
    with writing(database) as writer:
        writer.save_alerts(run_id, [collapse, nan], history=False)
    with writing(database, NOW + 60) as writer:
        writer.save_alerts(run_id, [cured], history=False)
    with writing(database, NOW + 120) as writer:
        writer.save_alerts(run_id, [type(cured)(REVISED, cured.alert)], history=False)

    assert ask(database, recall.alerts, [run_id]) == {run_id: [collapse.alert, cured.alert]}
    first, second = ask(database, queries.run, run_id)["alerts"]
    assert first["incident_id"] == second["incident_id"] == first["id"]
    assert (first["at"], first["run_name"]) == ("1970-01-02T00:00:00", "sft")
    assert (first["resolved_at"], second["resolved_at"]) == (None, "2027-01-15T08:01:00Z")
    assert ask(database, queries.alerts, state="resolved") == ([second], None)
    assert ask(database, queries.alerts, run_id=run_id, limit=1) == ([first], first["id"])


@pytest.mark.parametrize(
    ("story", "sent"),
    [
        ([(LIVE, FIRING), (LIVE, UPDATED), (LIVE, RESOLVED)], [FIRING, UPDATED, RESOLVED]),
        ([(LIVE, FIRING), (LIVE, REVISED), CAUGHT_UP], [FIRING]),
        ([(HISTORY, FIRING), (HISTORY, RESOLVED), CAUGHT_UP], []),
        ([(HISTORY, FIRING), (LIVE, RESOLVED)], []),
        ([(HISTORY, FIRING), (HISTORY, UPDATED), CAUGHT_UP, CAUGHT_UP], [FIRING]),
        ([(HISTORY, FIRING), CAUGHT_UP, (LIVE, RESOLVED)], [FIRING, RESOLVED]),
        ([(LIVE, FIRING), (HISTORY, RESOLVED)], [FIRING, RESOLVED]),
        ([(HISTORY, FIRING), (LIVE, UPDATED), CAUGHT_UP], [FIRING]),
    ],
)
def test_history_does_not_page_and_nothing_is_announced_twice(database, story, sent):
    run_id = new_run(database)
    for part in story:
        with writing(database) as writer:
            if part == CAUGHT_UP:
                writer.announce_firing(run_id)
            else:
                writer.save_alerts(run_id, [change(part[1])], history=part[0] == HISTORY)
    assert [each.type for each in log(database) if each.send] == sent


def test_a_change_holds_the_alert_as_it_was(database):
    run_id = new_run(database)
    with writing(database) as writer:
        writer.announce_run(run_id, ChangeType.RUN_STARTED)
        writer.save_alerts(run_id, [change()], history=True)
        writer.announce_firing(run_id)
        writer.save_alerts(run_id, [change(UPDATED, severity=Severity.CRITICAL)], history=False)
    started, _, announced, updated = log(database)
    assert (started.run_id, started.alert, started.send) == (run_id, None, True)
    assert (announced.alert["severity"], announced.history) == ("warning", True)
    assert (updated.alert["severity"], updated.history) == ("critical", False)
    assert ask(database, queries.changes, announced.id, 100) == [updated]
    assert ask(database, queries.last_change_id) == updated.id


def test_an_acknowledgement_is_streamed_once_and_never_sent(database):
    run_id = new_run(database)
    with writing(database) as writer:
        writer.save_alerts(run_id, [change()], history=False)
    tell(database, queries.acknowledge, 1, NOW)
    assert tell(database, queries.acknowledge, 1, NOW + 5)["acked_at"] == "2027-01-15T08:00:00Z"
    assert [(each.type, each.send) for each in log(database)] == [(FIRING, True), (REVISED, False)]


def test_the_monitors_own_alerts_fire_and_resolve_once_for_a_key(database):
    def fail(channel):
        with database.write() as connection:
            return AlertLog(connection, NOW).raise_own(
                Kind.CHANNEL_FAILED, channel, Severity.WARNING, summary="It fails.", advice="Look."
            )

    with ThreadPoolExecutor(4) as pool:
        [slack] = set(pool.map(fail, ["slack"] * 4))
    mail = fail("mail")
    for _ in range(2):
        with database.write() as connection:
            AlertLog(connection, NOW).resolve_own(Kind.CHANNEL_FAILED, "slack", "It works again.")
    again = fail("slack")
    assert len({slack, mail, again}) == 3
    assert [(each.type, each.alert_id) for each in log(database)] == [
        (FIRING, slack),
        (FIRING, mail),
        (RESOLVED, slack),
        (FIRING, again),
    ]
    shown = ask(database, queries.alert, mail)
    assert (shown["run_id"], shown["attempt"], shown["incident_id"]) == (None, None, mail)


def test_a_change_never_overtakes_one_that_commits_late(postgres_url):
    database = Database.open(postgres_url)
    slow, quick = new_run(database), new_run(database)

    def fire(run_id):
        with writing(database) as writer:
            writer.save_alerts(run_id, [change()], history=False)

    with ThreadPoolExecutor(1) as pool:
        with writing(database) as writer:
            writer.save_alerts(slow, [change()], history=False)
            overtaking = pool.submit(fire, quick)
            while not (overtaking.done() or ask(database, someone_waits)):
                pass
            assert log(database) == []
        overtaking.result()
    assert [each.run_id for each in log(database)] == [slow, quick]
    database.close()


def someone_waits(connection):
    return connection.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))
