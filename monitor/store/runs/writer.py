"""Everything that a collector stores, inside a transaction of its own making."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import BindParameter, Connection, bindparam, case, exists, func, select

from monitor.model.alerts import AlertChange, ChangeType
from monitor.model.files import Cursor, FileKind, Note
from monitor.model.jobs import JobFacts
from monitor.model.run import Checkpoint, Status
from monitor.model.signals import Record, Rows
from monitor.model.stored import EventKind, Place, RunEvent, RunSummary, Source
from monitor.model.values import MAX_STEP, dump_state, json_number, utc_text
from monitor.model.views import JobView
from monitor.store.alerts import silences
from monitor.store.alerts.alert_log import AlertLog
from monitor.store.engine import tables
from monitor.store.engine.bounds import finite, fit_integer
from monitor.store.engine.driver import Prepared, insert_columns, insert_row
from monitor.store.engine.errors import RunGone
from monitor.store.engine.tables import runs, sources
from monitor.store.engine.text import log_text, plain, quote_path
from monitor.store.runs import job_settings
from monitor.store.runs.masking import masked_lines, masked_state
from monitor.store.series import records as record_store

_MOVED: BindParameter[float] = bindparam("moved")
_SAVE_RUN = Prepared(
    runs.update()
    .where(runs.c.id == bindparam("run"))
    .values(
        moved_at=case(
            (runs.c.moved_at < _MOVED, _MOVED), else_=func.coalesce(runs.c.moved_at, _MOVED)
        )
    ),
    (
        *("name", "state", "cause", "attempt", "step", "total_steps", "seconds_per_step"),
        *("overflows", "silent_skips", "loss_scale", "last_good_checkpoint", "updated_at"),
        *("config", "time_spent", "notes", "collector_state", "job"),
    ),
)
_SAVE_SOURCE = Prepared(
    sources.update().where(sources.c.id == bindparam("source")),
    ("run_id", "path", "label", "kind", "updated_at", "cursor", "recent_lines", "parser_state"),
)


class Writer:
    def __init__(self, connection: Connection, now: float) -> None:
        self._connection = connection
        self._now = now

    def add_run(self, place: Place, key: str, name: str, host: str) -> int:
        return insert_row(
            self._connection,
            runs,
            {
                "name": plain(name),
                "host": plain(host),
                "volume": place.volume,
                "folder": place.folder,
                "key": key,
                "state": Status.STARTING.value,
                "attempt": 1,
                "overflows": 0,
                "skipped_values": 0,
                "created_at": self._now,
                "updated_at": self._now,
                "config": "{}",
                "time_spent": "{}",
                "notes": "[]",
            },
        )

    def save_run(self, run_id: int, summary: RunSummary, state: str) -> None:
        good = summary.last_good_checkpoint
        saved = _SAVE_RUN.run(
            self._connection,
            run=run_id,
            name=plain(summary.name),
            state=summary.status.value,
            cause=summary.cause and summary.cause.value,
            attempt=summary.attempt,
            step=fit_integer(summary.step),
            total_steps=fit_integer(summary.total_steps),
            seconds_per_step=finite(summary.seconds_per_step),
            overflows=min(summary.overflows, MAX_STEP),
            silent_skips=fit_integer(summary.silent_skips),
            loss_scale=summary.loss_scale,
            last_good_checkpoint=good and quote_path(good),
            updated_at=self._now,
            # A file server's clock may put a file's time in the future.
            moved=summary.moved_at and min(summary.moved_at, self._now),
            config=dump_state(summary.config),
            time_spent=dump_state(summary.timeline),
            notes=_json([_public_note(note) for note in summary.notes]),
            collector_state=masked_state(state),
            job=summary.job and _json(_public_job(summary.job)),
        )
        if not saved.rowcount:
            raise RunGone(f"run {run_id} is no longer in the database")

    def save_settings(self, source: Source, settings: Mapping[str, object]) -> None:
        is_rewritten = source.kind is FileKind.DOCUMENT
        job_settings.save(self._connection, source.id, settings, replace=is_rewritten)

    def add_source(self, place: Place, path: str, label: str, kind: FileKind) -> Source:
        source_id = insert_row(
            self._connection,
            sources,
            {
                "volume": place.volume,
                "folder": place.folder,
                "path": path,
                "label": label,
                "kind": kind.value,
                "updated_at": self._now,
                "cursor": _json(Cursor()),
                "recent_lines": "[]",
                "parser_state": "",
            },
        )
        return Source(source_id, path, label, kind, None, Cursor(), "")

    def save_source(self, source: Source) -> None:
        saved = _SAVE_SOURCE.run(
            self._connection,
            source=source.id,
            run_id=source.run_id,
            path=quote_path(source.path),
            label=quote_path(source.label),
            kind=source.kind.value,
            updated_at=self._now,
            cursor=_json(source.cursor),
            recent_lines=_json(masked_lines(source.recent_lines)),
            parser_state=masked_state(source.state),
        )
        if not saved.rowcount:
            raise RunGone(f"{plain(source.label)} is no longer in the database")

    def add_rows(self, run_id: int, rows: Sequence[Rows]) -> None:
        record_store.add(self._connection, run_id, rows)

    def note_resume(self, run_id: int, attempt: int, step: int) -> None:
        """Adds to an attempt's `restart` event the step that it went on from."""
        table = tables.events
        of_attempt = (table.c.run_id == run_id, table.c.attempt == attempt)
        restarts = table.select().where(*of_attempt, table.c.kind == EventKind.RESTART.value)
        for row in self._connection.execute(restarts).all():
            data = _json(msgspec.json.decode(row.data) | {"resumed_from": fit_integer(step)})
            self._connection.execute(table.update().where(table.c.id == row.id).values(data=data))

    def add_events(self, run_id: int, events: Sequence[RunEvent]) -> None:
        if events:
            columns: dict[str, list[Any]] = {
                "run_id": [run_id] * len(events),
                "kind": [event.kind.value for event in events],
                "attempt": [event.attempt for event in events],
                "step": [fit_integer(event.step) for event in events],
                "at": [finite(event.at) for event in events],
                "data": [
                    _json({key: _public(value) for key, value in event.data.items()})
                    for event in events
                ],
            }
            insert_columns(self._connection, tables.events, columns)

    def save_checkpoints(self, run_id: int, checkpoints: Sequence[Checkpoint]) -> None:
        """Each takes the place of any with its name."""
        table = tables.checkpoints
        rows = {
            checkpoint.name: msgspec.structs.asdict(checkpoint)
            | {
                "run_id": run_id,
                "status": checkpoint.status.value,
                "step": fit_integer(checkpoint.step),
                "size_bytes": fit_integer(checkpoint.size_bytes),
                "problem": checkpoint.problem and log_text(checkpoint.problem),
            }
            for checkpoint in checkpoints
        }
        if rows:
            same = table.delete().where(table.c.run_id == run_id, table.c.name == bindparam("old"))
            self._connection.execute(same, [{"old": name} for name in rows])
            self._connection.execute(table.insert(), list(rows.values()))

    def save_alerts(self, run_id: int, changes: Sequence[AlertChange], *, history: bool) -> None:
        """History is stored and not sent, except for news of an alert that was announced before."""
        if changes:
            log = self._alert_log()
            for change in changes:
                log.save(run_id, change, history=history)

    def failures_blamed_on(self, host: str, *, but_run: int) -> int:
        """A stall and the crash that ends it are one failure."""
        alerts = tables.alerts.c
        blamed = select(alerts.run_id, alerts.attempt).where(
            alerts.culprit_host == plain(host), alerts.run_id != but_run
        )
        return len(self._connection.execute(blamed.distinct()).all())

    def announce_firing(self, run_id: int, *, history: bool = True) -> None:
        """Once history is read: sends what is still firing and was never announced."""
        self._alert_log().announce_firing(run_id, history=history)

    def announce_run(self, run_id: int, type: ChangeType) -> None:
        self._alert_log().announce_run(run_id, type)

    def recount(self, run_id: int, attempt: int, step_of: Callable[[Record], int | None]) -> bool:
        """Gives an attempt's counted records their right steps, in order. True if any moved."""
        return record_store.recount(self._connection, run_id, attempt, step_of)

    def rewrite_records(
        self, run_id: int, edit: Callable[[Record], Record], source_id: int | None = None
    ) -> None:
        record_store.rewrite(self._connection, run_id, edit, source_id)

    def merge_runs(self, absorbed: int, into: int, earlier_attempts: int = 0) -> None:
        """Moves all that the run has but its checkpoints. Its id then answers as the survivor.

        Its attempts are numbered on from the survivor's `earlier_attempts`.
        """
        execute, events = self._connection.execute, tables.events
        self._alert_log().move(absorbed, into, earlier_attempts)
        execute(sources.update().where(sources.c.run_id == absorbed).values(run_id=into))
        record_store.move(self._connection, absorbed, into, earlier_attempts)
        # Two logs of one launch tell of the same events, and checkpoints are told anew.
        kept, attempt = events.alias("kept"), events.c.attempt + earlier_attempts
        is_told = exists().where(
            kept.c.run_id == into, kept.c.attempt == attempt, kept.c.kind == events.c.kind
        )
        is_copy = is_told | (events.c.kind == EventKind.CHECKPOINT.value)
        execute(events.delete().where(events.c.run_id == absorbed, is_copy))
        execute(
            events.update().where(events.c.run_id == absorbed).values(run_id=into, attempt=attempt)
        )
        execute(tables.checkpoints.delete().where(tables.checkpoints.c.run_id == absorbed))
        aliases = (runs.c.id == absorbed) | (runs.c.merged_into == absorbed)
        execute(runs.update().where(aliases).values(merged_into=into, collector_state=None))

    def follow_rename(self, old: str, new: str) -> None:
        silences.follow_rename(self._connection, old, new, self._now)

    def _alert_log(self) -> AlertLog:
        return AlertLog(self._connection, self._now)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _public_job(job: JobFacts) -> JobView:
    name, ends_at = job.name and plain(job.name), utc_text(job.ends_at) if job.ends_at else None
    return JobView(id=job.id, name=name, nodes=job.nodes, gpus=job.gpus, ends_at=ends_at)


def _public_note(note: Note) -> Note:
    text, fix = masked_lines((note.text, note.fix or ""))
    return Note(note.code, text, fix or None)


def _public(value: str | float | list[str] | None) -> object:
    if isinstance(value, str):
        return log_text(value)
    if isinstance(value, list):
        return [log_text(line) for line in value]
    return json_number(value) if isinstance(value, float) else value
