from contextlib import closing

import pytest

from monitor.model.columns import as_rows
from monitor.model.errors import TrainmonError
from monitor.model.run import Status
from monitor.store.engine.database import Database
from monitor.store.fleet import transfer
from monitor.store.runs import queries
from monitor.store.runs.prune import prune
from tests.store.making import NOW, ask, change, new_run, record, writing
from tests.store.sample import all_rows, all_views, fill


def copy(source, target, on_rows=lambda *_: None):
    return transfer.copy(source, target, lambda _, host: host, on_rows)


@pytest.fixture
def source(tmp_path):
    with closing(Database.open(str(tmp_path / "runs.db"))) as database:
        yield database


@pytest.fixture
def target(postgres_url):
    with closing(Database.open(postgres_url)) as database:
        yield database


def test_every_row_arrives_and_the_history_goes_on(source, target):
    run_id = fill(source)
    with writing(source) as writer:
        writer.add_rows(
            run_id, list(as_rows([record(step, loss=step / 7) for step in range(100, 5000)]))
        )
    pruned = new_run(source, now=NOW - 10, status=Status.FINISHED)
    prune(source, before=NOW - 5)

    assert copy(source, target)["record_rows"] == 4938
    assert all_rows(target) == all_rows(source)
    for database in (source, target):
        assert new_run(database) == pruned + 1
        with writing(database) as writer:
            writer.add_rows(run_id, list(as_rows([record(5000, loss=0.5, reward=1.0)])))
            writer.save_alerts(pruned + 1, [change()], history=False)
    assert all_views(target) == all_views(source)


def test_a_database_with_runs_of_its_own_is_refused(source, target):
    fill(source)
    new_run(target)
    before = all_rows(target)
    with pytest.raises(TrainmonError, match="already has runs"):
        copy(source, target)
    assert all_rows(target) == before


def test_a_copy_that_is_interrupted_leaves_nothing(source, target):
    def interrupt(table, _):
        if table == "sources":
            raise KeyboardInterrupt

    fill(source)
    with pytest.raises(KeyboardInterrupt):
        copy(source, target, interrupt)
    assert ask(target, queries.runs) == ([], None)
    copy(source, target)
    assert all_views(target) == all_views(source)
