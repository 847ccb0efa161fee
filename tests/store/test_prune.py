import pytest

from monitor.model.columns import as_rows
from monitor.model.run import Status
from monitor.store.engine.errors import RunGone, StoreUnavailable
from monitor.store.runs import queries
from monitor.store.runs.prune import prune
from tests.store.making import NOW, ask, change, new_run, record, summary, writing
from tests.store.sample import all_rows, all_views, fill


def test_an_old_run_goes_with_all_that_belongs_to_it(database):
    run_id = fill(database)
    [dropped] = prune(database, before=NOW + 1)
    assert (dropped.id, dropped.name, dropped.records) == (run_id, "sft", 38)
    assert [table for table, rows in all_rows(database).items() if rows] == ["silences"]


def test_newer_runs_are_untouched(database):
    fill(database, NOW + 100)
    expected = all_views(database)
    fill(database, NOW)
    prune(database, before=NOW + 1)
    assert all_views(database) == expected


def test_a_live_run_is_never_dropped(database):
    for status in Status:
        new_run(database, status=status)
    assert len(prune(database, before=NOW + 1e9)) == len(Status) - 3
    left, _ = ask(database, queries.runs)
    assert [run["state"] for run in left] == ["starting", "running", "stalled"]


def test_a_dry_run_changes_nothing(database):
    fill(database)
    before = all_rows(database)
    listed = prune(database, before=NOW + 1, dry_run=True)
    assert all_rows(database) == before
    assert listed == prune(database, before=NOW + 1) != []


def test_no_id_is_given_out_again(database):
    run_id = fill(database)
    last = ask(database, queries.changes, 0, 100)[-1]
    prune(database, before=NOW + 1)
    assert new_run(database) == run_id + 1
    with writing(database) as writer:
        writer.save_alerts(run_id + 1, [change()], history=False)
    [new] = ask(database, queries.changes, last.id, 100)
    assert new.alert_id > last.alert_id


def test_a_collector_that_still_has_a_pruned_run_is_told_to_reload(database):
    run_id = fill(database)
    prune(database, before=NOW + 1)
    with pytest.raises(RunGone), writing(database) as writer:
        writer.save_run(run_id, summary(), "{}")
    with pytest.raises(StoreUnavailable), writing(database) as writer:
        writer.add_rows(run_id, list(as_rows([record(1, loss=1.0)])))
