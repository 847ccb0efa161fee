"""Leases and heartbeats. Time passes by moving the stored times back."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from monitor.model.stored import Place
from monitor.store.engine import tables
from monitor.store.engine.database import Database
from monitor.store.engine.errors import LeaseLost
from monitor.store.fleet import collectors, leases
from monitor.store.runs import queries
from tests.store.making import PLACE, ask, new_run, tell

ODD = Place("nfs:/share", "/jobs/caf\udce9")


def join(database, host, watching="/jobs"):
    return tell(database, collectors.join, host, watching)


def live_through(database, seconds, *alive):
    times = tables.collectors.c["started_at", "back_at", "seen_at"]
    for _ in range(0, seconds, 4):
        with database.write() as connection:
            connection.execute(tables.collectors.update().values({at: at - 4 for at in times}))
            for process in alive:
                assert collectors.beat(connection, process)
                collectors.check_others(connection, process)


def alerts(database):
    return ask(database, queries.alerts)[0]


def test_a_lease_has_one_holder_for_as_long_as_it_beats(database):
    one, other = join(database, "a"), join(database, "b")
    fences = tell(database, leases.acquire, one, [PLACE, ODD])
    assert set(fences) == {PLACE, ODD}
    live_through(database, 40, one, other)
    assert tell(database, leases.acquire, other, [PLACE, ODD]) == {}
    assert tell(database, leases.acquire, one, [PLACE, ODD]) == fences
    assert ask(database, leases.held, one) == fences
    tell(database, leases.check, ODD, fences[ODD])


def test_equal_paths_on_two_disks_are_two_leases(database):
    for host in "ab":
        place = Place(host, "/jobs")
        assert list(tell(database, leases.acquire, join(database, host), [place])) == [place]


def test_a_collector_that_lost_its_lease_can_no_longer_write(database):
    dead, heir = join(database, "a"), join(database, "b")
    [old] = tell(database, leases.acquire, dead, [PLACE]).values()
    live_through(database, 12, heir)
    assert tell(database, leases.acquire, heir, [PLACE]) == {}
    live_through(database, 4, heir)
    [new] = tell(database, leases.acquire, heir, [PLACE]).values()

    live_through(database, 4, dead, heir)
    with pytest.raises(LeaseLost):
        tell(database, leases.check, PLACE, old)
    assert ask(database, leases.held, dead) == {}
    tell(database, leases.check, PLACE, new)


def test_leaving_frees_leases_at_once(database):
    one, other = join(database, "a"), join(database, "b")
    tell(database, leases.acquire, one, [PLACE, ODD])
    tell(database, collectors.leave, one)
    assert set(tell(database, leases.acquire, other, [PLACE, ODD])) == {PLACE, ODD}
    live_through(database, 80, other)
    assert alerts(database) == []


def test_collectors_that_race_share_out_each_place_once(database):
    places = [Place("nfs:/share", f"/jobs/{number}") for number in range(1200)]
    holders = [join(database, host) for host in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        won = pool.map(lambda holder: tell(database, leases.acquire, holder, places), holders)
        folders = [place.folder for fences in won for place in fences]
    assert sorted(folders) == sorted(place.folder for place in places)


def test_no_takeover_cuts_into_a_transaction_that_checked_its_fence(postgres_url):
    with closing(Database.open(postgres_url)) as database:
        slow, heir = join(database, "a"), join(database, "b")
        fences = tell(database, leases.acquire, slow, [PLACE])
        with database.write() as connection:
            leases.check(connection, PLACE, fences[PLACE])
            live_through(database, 20, heir)
            assert tell(database, leases.acquire, heir, [PLACE]) == {}
        assert list(tell(database, leases.acquire, heir, [PLACE])) == [PLACE]


def test_only_the_living_count_as_holders(database):
    alive, dead = join(database, "a"), join(database, "b")
    tell(database, leases.acquire, alive, [ODD])
    tell(database, leases.acquire, dead, [PLACE])
    live_through(database, 20, alive)
    assert ask(database, collectors.living) == {alive}
    assert ask(database, leases.holders, [PLACE, ODD, Place("v", "/")]) == {ODD: alive}


def test_a_short_outage_costs_nobody_a_lease(database):
    first, second = join(database, "a"), join(database, "b")
    tell(database, leases.acquire, second, [PLACE])
    live_through(database, 4, first)
    live_through(database, 12)
    assert tell(database, leases.acquire, first, [PLACE]) == {}


def test_a_silent_collector_is_reported_once_and_resolved_when_it_is_back(database):
    silent, peer, server = join(database, "node7"), join(database, "b"), join(database, "c", None)
    join(database, "a server that died", None)
    new_run(database, name="sft-7b")
    tell(database, leases.acquire, silent, [PLACE])
    live_through(database, 56, peer, server)
    assert alerts(database) == []

    live_through(database, 20, peer, server)
    [alert] = alerts(database)
    assert (alert["kind"], alert["state"], alert["run_id"]) == ("collector_silent", "firing", None)
    assert "node7" in alert["summary"]
    assert "sft-7b" in alert["evidence"][-1]

    live_through(database, 4, silent, peer, server)
    assert [alert["state"] for alert in alerts(database)] == ["resolved"]


@pytest.mark.parametrize(("seconds_down", "states"), [(8, []), (80, ["resolved"])])
def test_a_restarted_collector_stands_for_the_one_that_was_killed(database, seconds_down, states):
    killed, server = join(database, "node7"), join(database, "c", None)
    live_through(database, seconds_down, server)
    live_through(database, 80, server, join(database, "node7"))
    assert [alert["state"] for alert in alerts(database)] == states
    assert not tell(database, collectors.beat, killed)


def test_the_first_one_back_after_an_outage_blames_nobody(database):
    first, late, dead = (join(database, host) for host in ("first", "late", "dead"))
    tell(database, leases.acquire, late, [PLACE])
    live_through(database, 80, first, late, dead)
    live_through(database, 300)
    assert tell(database, leases.acquire, first, [PLACE]) == {}
    live_through(database, 12, first, join(database, "a new server", None))
    assert tell(database, leases.acquire, first, [PLACE]) == {}
    assert alerts(database) == []

    live_through(database, 60, first, late)
    [alert] = alerts(database)
    assert "on dead " in alert["summary"]
