"""What a collector writes comes back to it exactly, and reaches users in the public shapes."""

import json
import math
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event, select

from monitor.model.columns import as_rows
from monitor.model.config import RunConfig
from monitor.model.events import Cause
from monitor.model.files import Cursor, FileKind, Note
from monitor.model.run import Checkpoint, CheckpointStatus, Status
from monitor.model.stored import EventKind, Place, RunEvent, SavedRun
from monitor.model.timeline import Span, Timeline
from monitor.store.engine import schema
from monitor.store.engine.database import Database
from monitor.store.runs import overview, queries, recall
from monitor.store.runs.logs import of_run
from monitor.store.runs.writer import Writer
from monitor.store.series.curves import series
from tests.store.making import NOW, PLACE, ask, change, new_run, record, summary, writing

TOKEN = "hf_" + "aB3" * 12
ODD_NAMES = ["caf\udce9", '"quoted"', "100% _ 学習"]


def test_a_saved_run_comes_back(database):
    shown = summary(
        status=Status.FAILED,
        cause=Cause.NCCL,
        step=2**40,
        loss_scale=math.inf,
        config=RunConfig(max_steps=2**40, precision="fp16", output_dir="out"),
        last_good_checkpoint="checkpoint-20",
        timeline=Timeline((Span(steps=12.5),)),
        notes=(Note("buffered", "Its stdout is buffered.", "Set PYTHONUNBUFFERED=1."),),
    )
    with writing(database) as writer:
        saved, unsaved = (writer.add_run(PLACE, key, "sft", "node1") for key in "ab")
        writer.add_run(Place("node2", PLACE.folder), "a", "sft", "node2")
        writer.save_run(saved, shown, '{"version":1}')
    assert ask(database, recall.saved_runs, PLACE) == [
        SavedRun(saved, PLACE, "a", shown, '{"version":1}'),
        SavedRun(unsaved, PLACE, "b", None, ""),
    ]
    view = ask(database, queries.run, saved)
    assert (view["state"], view["cause"], view["loss_scale"]) == ("failed", "nccl", "inf")
    assert view["config"] == {
        "max_steps": 2**40,
        "save_steps": None,
        "logging_steps": None,
        "learning_rate": None,
        "precision": "fp16",
        "output_dir": "out",
    }
    assert view["updated_at"] == "2027-01-15T08:00:00Z"
    assert ask(database, queries.run, unsaved)["state"] == "starting"


@pytest.mark.parametrize(
    ("changes", "eta"),
    [
        ({}, 1800),
        ({"status": Status.STALLED}, None),
        ({"total_steps": None}, None),
        ({"step": 2000}, None),
        ({"seconds_per_step": math.inf}, None),
    ],
)
def test_only_a_running_run_with_a_known_end_has_an_eta(database, changes, eta):
    assert ask(database, queries.run, new_run(database, **changes))["eta_seconds"] == eta


def test_a_source_lives_where_its_run_does(database):
    logs = Place("node1", "/jobs/logs")
    run_id = new_run(database)
    with writing(database) as writer:
        source = writer.add_source(logs, "/jobs/logs/a.out", "logs/a.out", FileKind.LOG)
    assert ask(database, recall.sources, logs) == [source]
    assert ask(database, recall.places_of, {source.path: "node1"}) == {source.path: logs}

    source.run_id, source.state, source.recent_lines = run_id, '{"tail":""}', ("one", "two")
    source.cursor = Cursor(2**40, 2**64 - 1, "head", "tail")
    with writing(database) as writer:
        writer.save_source(source)
    assert ask(database, recall.sources, logs) == []
    assert ask(database, recall.sources, PLACE) == [source]
    assert ask(database, recall.places_of, {source.path: "node1"}) == {source.path: PLACE}
    assert ask(database, recall.places_of, {source.path: "node2"}) == {}
    assert ask(database, queries.run, run_id)["files"] == ["logs/a.out"]
    [log] = ask(database, of_run, run_id)
    assert (log.label, log.recent_lines) == ("logs/a.out", ["one", "two"])


def test_open_places_are_those_with_a_live_run(database):
    for status in Status:
        new_run(database, Place("node1", f"/{status}"), status=status)
    new_run(database, Place("node2", "/elsewhere"))
    places = ask(database, recall.open_places, "node1")
    assert [place.folder for place in places] == ["/running", "/stalled", "/starting"]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_file_name_comes_back_exactly_and_shows_as_valid_text(database, name):
    place = Place("node1", f"/jobs/{name}")
    run_id = new_run(database, place, name=name, last_good_checkpoint=name)
    checkpoint = Checkpoint(name, 5, CheckpointStatus.WHOLE, f"/jobs/{name}")
    with writing(database) as writer:
        source = writer.add_source(place, f"/jobs/{name}/log", name, FileKind.LOG)
        source.run_id, source.recent_lines = run_id, ("a line",)
        writer.save_source(source)
        writer.save_checkpoints(run_id, [checkpoint])
        writer.add_rows(run_id, list(as_rows([record(1, **{name: 1.0})])))
    [saved] = ask(database, recall.saved_runs, place)
    assert (saved.key, saved.summary.last_good_checkpoint) == (name, name)
    assert ask(database, recall.sources, place) == [source]
    assert saved.checkpoints == [checkpoint]

    view, shown = ask(database, queries.run, run_id), name.replace("\udce9", "\ufffd")
    assert json.dumps(view, ensure_ascii=False).encode()
    assert (view["name"], view["files"], list(view["metrics"])) == (shown, [shown], [shown])
    assert ask(database, series, run_id, shown)["values"] == [1.0]


def test_checkpoints_are_replaced_by_name_and_listed_by_step(database):
    run_id = new_run(database)
    last = Checkpoint("last.ckpt", None, CheckpointStatus.WHOLE)
    late = Checkpoint("checkpoint-100", 100, CheckpointStatus.WRITING)
    early = Checkpoint("checkpoint-20", 20, CheckpointStatus.UNSEEN)
    whole = Checkpoint(late.name, 100, CheckpointStatus.WHOLE, "/a", 2**42, 1.5, None, 2, "/kept")
    with writing(database) as writer:
        writer.save_checkpoints(run_id, [last, late, early])
        writer.save_checkpoints(run_id, [late, whole])
    assert ask(database, recall.checkpoints, [run_id]) == {run_id: [early, whole, last]}
    shown = ask(database, queries.run, run_id)["checkpoints"]
    assert [each["status"] for each in shown] == ["unseen", "whole", "whole"]


def test_events_come_back_in_order_and_by_the_page(database):
    run_id = new_run(database)
    events = [
        RunEvent(EventKind.OVERFLOW, 1, step, 60.0, {"scale_before": math.inf, "count": 1})
        for step in range(1500)
    ]
    events.append(RunEvent(EventKind.ERROR, 1, None, None, {"lines": ["Traceback"], "rank": None}))
    with writing(database) as writer:
        writer.add_events(run_id, events)
    with database.read() as connection:
        assert list(recall.events(connection, run_id)) == events
        page, following = queries.events(connection, run_id, limit=1)
        assert page == [
            {
                "id": following,
                "kind": "overflow",
                "attempt": 1,
                "step": 0,
                "at": "1970-01-01T00:01:00",
                "data": {"scale_before": "inf", "count": 1},
            }
        ]
        rest, following = queries.events(connection, run_id, limit=1500, after=following)
        assert (len(rest), following) == (1500, None)
        assert queries.events(connection, run_id, kind="error") == (rest[-1:], None)


def test_a_page_of_runs_takes_as_many_statements_as_one_run(database):
    for number in range(30):
        run_id = new_run(database, status=Status.FAILED if number % 3 else Status.RUNNING)
        with writing(database) as writer:
            writer.save_alerts(run_id, [change()], history=True)
    statements = []
    with database.read() as connection:
        event.listen(connection, "before_cursor_execute", lambda *call: statements.append(call))
        first, following = queries.runs(connection, state="failed", limit=1)
        for_one = len(statements)
        rest, following = queries.runs(connection, state="failed", after=following)
        assert len(statements) == 2 * for_one
        assert (len(rest), following) == (19, None)
        assert first + rest == [queries.run(connection, run["id"]) for run in first + rest]


def test_a_thousand_runs_fit_the_999_parameters_of_an_older_sqlite():
    places = [Place("node1", f"/jobs/{number}") for number in range(1000)]
    with closing(Database.open(":memory:")) as database, database.write() as connection:
        connection.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        writer = Writer(connection, NOW)
        for place in places:
            writer.add_source(place, f"{place.folder}/log", "log", FileKind.LOG)
            writer.save_alerts(writer.add_run(place, "a", "a", "node1"), [change()], history=False)
        assert len(recall.sources(connection, *places)) == 1000
        assert len(queries.runs(connection, limit=1000)[0]) == 1000
        assert len(queries.alerts(connection, limit=1000)[0]) == 1000
        assert len(overview.current_figures(connection, NOW, 1000)) == 1000


@pytest.mark.parametrize("absent", [0, -1, 99, 10**30])
def test_an_id_that_names_nothing_finds_nothing(database, absent):
    with writing(database) as writer:
        writer.add_source(PLACE, "/a", "a", FileKind.LOG)
    with database.write() as connection:
        assert queries.run(connection, absent) is None
        assert queries.alert(connection, absent) is None
        assert queries.acknowledge(connection, absent, 1.0) is None
        assert series(connection, absent, "loss") is None
        assert queries.events(connection, absent) == ([], None)
        assert queries.alerts(connection, run_id=absent) == ([], None)
        assert queries.runs(connection, after=absent) == ([], None)


def test_a_merged_run_answers_as_its_survivor(database):
    first, second, third = (new_run(database, name=name) for name in "abc")
    with writing(database) as writer:
        source = writer.add_source(PLACE, "/jobs/sft/a.err", "a.err", FileKind.LOG)
        source.run_id = first
        writer.save_source(source)
        writer.add_rows(first, list(as_rows([record(step, loss=1.0) for step in range(100)])))
        writer.save_alerts(first, [change(), change(number=2, incident=1)], history=False)
        writer.add_rows(third, list(as_rows([record(7, loss=2.0)])))
        writer.save_alerts(third, [change()], history=False)
        writer.merge_runs(first, second)
        writer.merge_runs(second, third)
    with database.read() as connection:
        [survivor], _ = queries.runs(connection)
        assert queries.run(connection, first) == queries.run(connection, second) == survivor
        assert (survivor["id"], survivor["files"]) == (third, ["a.err"])
        assert [(a["id"], a["incident_id"]) for a in survivor["alerts"]] == [(1, 1), (2, 1), (3, 3)]
        [saved] = recall.saved_runs(connection, PLACE)
        numbers = [(alert.number, alert.incident) for alert in saved.alerts]
        assert numbers == [(1, 1), (2, 2), (3, 2)]
        assert series(connection, first, "loss")["steps"] == list(range(100))
        assert saved.id == third
        assert {each.run_id for each in queries.changes(connection, 0, 10)} == {third}


@pytest.mark.parametrize("secret", [f"HF_TOKEN={TOKEN}", '{"api_key": "aB3aB3aB3aB3"}'])
def test_no_secret_and_no_nul_from_a_log_is_stored(database, secret):
    line = f"{secret} \0 \udcff"
    state = json.dumps({"recent": ["fine", line], "folder": "/jobs/token=abc123456"})
    run_id = new_run(database)
    for _ in ("first", "again"):
        with writing(database) as writer:
            source = writer.add_source(PLACE, "/a", "a", FileKind.LOG)
            source.run_id, source.recent_lines, source.state = run_id, ("fine", line), state
            writer.save_source(source)
            writer.save_run(run_id, summary(notes=(Note("odd", line, line),)), state)
            texts = {"summary": line, "advice": line, "evidence": (line,), "resolution": line}
            writer.save_alerts(run_id, [change(**texts)], history=False)
            data = {"line": line, "lines": [line]}
            writer.add_events(run_id, [RunEvent(EventKind.ERROR, 1, 1, None, data)])
            broken = Checkpoint("c", 1, CheckpointStatus.CORRUPT, problem=line)
            writer.save_checkpoints(run_id, [broken])
    with database.read() as connection:
        tables = schema.metadata.sorted_tables
        assert "aB3aB3" not in str([[*map(tuple, connection.execute(select(t)))] for t in tables])
        kept = json.loads(recall.sources(connection, PLACE)[0].state)
    assert kept["folder"] == "/jobs/token=abc123456"
    assert kept["recent"][0] == "fine"
    assert kept["recent"][1].endswith(" \0 \udcff")
