"""Stores records, and keeps each metric's summary and series true to them."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from monitor.model.columns import as_rows
from monitor.model.signals import Fidelity, Record, Rows
from monitor.model.values import COMMON_METRICS
from monitor.store.engine.bounds import fit_integer
from monitor.store.engine.driver import AnyRow, Prepared, insert_columns, insert_if_new
from monitor.store.engine.tables import record_names, records, runs
from monitor.store.series import metrics
from monitor.store.series.batch import Group, grouped, series_of

BATCH = 1000
NAMED = records.outerjoin(
    record_names,
    (record_names.c.run_id == records.c.run_id) & (record_names.c.digest == records.c.names_digest),
)
WHOLE_ROWS = select(records, record_names.c.names).select_from(NAMED)

_LAST_NUMBER = Prepared(
    select(func.max(records.c.number)).where(records.c.run_id == bindparam("run"))
)
_ONE = (records.c.run_id == bindparam("run"), records.c.number == bindparam("record"))
_SET_STEP = Prepared(records.update().where(*_ONE), ["step"])
_DELETE = Prepared(records.delete().where(*_ONE))
_decode_names = lru_cache(maxsize=64)(msgspec.json.Decoder(list[str]).decode)
_FIDELITIES = tuple(Fidelity)


def add(connection: Connection, run_id: int, new: Sequence[Rows]) -> None:
    if not new:
        return
    last = _LAST_NUMBER.run(connection, run=run_id).fetchone()[0] or 0
    groups = grouped(new, range(last + 1, last + 1 + sum(len(rows.steps) for rows in new)))
    if skipped := _derive(connection, run_id, groups):
        counted = runs.update().values(skipped_values=runs.c.skipped_values + skipped)
        connection.execute(counted.where(runs.c.id == run_id))
    _insert(connection, run_id, groups)


def recount(
    connection: Connection, run_id: int, attempt: int, step_of: Callable[[Record], int | None]
) -> bool:
    changed = False
    counted = (records.c.attempt == attempt, records.c.fidelity == int(Fidelity.COUNTED))
    for rows in _as_stored(connection, run_id, *counted):
        corrections = [
            {"run": run_id, "record": row.number, "step": step}
            for row in rows
            if (step := fit_integer(step_of(from_row(row)))) != row.step
        ]
        if corrections:
            _SET_STEP.run_many(connection, corrections)
            changed = True
    if changed:
        _derive_again(connection, run_id)
    return changed


def rewrite(
    connection: Connection, run_id: int, edit: Callable[[Record], Record], source_id: int | None
) -> None:
    """A record that is left with no metric is dropped."""
    changed = False
    of_file = () if source_id is None else (records.c.source_id == source_id,)
    for rows in _as_stored(connection, run_id, *of_file):
        stored = {row.number: from_row(row) for row in rows}
        edited = {number: new for number, old in stored.items() if (new := edit(old)) != old}
        _DELETE.run_many(connection, ({"run": run_id, "record": number} for number in edited))
        if kept := {number: record for number, record in edited.items() if record.metrics}:
            _insert(connection, run_id, grouped(as_rows(kept.values()), list(kept)))
        changed = changed or bool(edited)
    if changed:
        _derive_again(connection, run_id)


def move(connection: Connection, run_id: int, into: int, earlier_attempts: int) -> None:
    for rows in _as_stored(connection, run_id):
        moved = [from_row(row) for row in rows]
        for record in moved:
            record.attempt += earlier_attempts
        add(connection, into, list(as_rows(moved)))
    drop(connection, run_id)


def drop(connection: Connection, run_id: int) -> None:
    metrics.drop(connection, run_id)
    for table in (records, record_names):
        connection.execute(table.delete().where(table.c.run_id == run_id))


def from_row(row: AnyRow) -> Record:
    """Takes one of `WHOLE_ROWS`."""
    _, _, attempt, source_id, fidelity, step, bar_step, at, seconds, *rest = row
    *common, extra, marked, offset, template, _, names = rest
    named = dict(zip(COMMON_METRICS, common, strict=True))
    if extra:
        named |= extra_metrics(extra, names)
    if marked:
        named |= {name: float(text) for name, text in msgspec.json.decode(marked).items()}
    seconds = named.pop(metrics.PACE, seconds)
    values = {name: value for name, value in named.items() if value is not None}
    place = (step, attempt, source_id, _FIDELITIES[fidelity], at)
    return Record(values, *place, seconds, bar_step, offset=offset, template=template or 0)


def extra_metrics(extra: str, names: str | None) -> dict[str, float | None]:
    if names is None:
        return msgspec.json.decode(extra, type=dict[str, float | None])
    return dict(zip(_decode_names(names), msgspec.json.decode(f"[{extra}]"), strict=True))


def _insert(connection: Connection, run_id: int, groups: Sequence[Group]) -> None:
    for group in groups:
        if names := group.names_kept_apart():
            row = {"run_id": run_id, "digest": names[0], "names": names[1]}
            connection.execute(insert_if_new(connection, record_names), row)
        columns, shared = group.columns()
        insert_columns(connection, records, columns, run_id=run_id, **shared)


def _derive_again(connection: Connection, run_id: int) -> None:
    metrics.drop(connection, run_id)
    for rows in _as_stored(connection, run_id):
        numbers = [row.number for row in rows]
        _derive(connection, run_id, grouped(as_rows(map(from_row, rows)), numbers))


def _derive(connection: Connection, run_id: int, groups: Sequence[Group]) -> int:
    """Updates summaries and series. Returns how many values it dropped as over the limits."""
    groups = [*groups, *filter(None, (group.pace() for group in groups))]
    names = tuple({name: None for group in groups for name in group.values})
    if not names:
        return 0
    admitted = metrics.admit(connection, run_id, names)
    skipped = sum(group.keep_only(admitted) for group in groups)
    for name, holding, points in series_of(groups):
        ends = [number for group in holding for number in (group.numbers[0], group.numbers[-1])]
        admitted[name].add(points, (min(ends), max(ends)), stepless=holding[0].stepless)
    metrics.save(connection, admitted.values())
    return skipped


def _as_stored(
    connection: Connection, run_id: int, *conditions: ColumnElement[bool]
) -> Iterator[Sequence[AnyRow]]:
    """A query for each batch, so that the caller may write in between."""
    after = 0
    chosen = WHOLE_ROWS.where(records.c.run_id == run_id, *conditions)
    page = chosen.where(records.c.number > bindparam("after")).order_by("number").limit(BATCH)
    while rows := connection.execute(page, {"after": after}).all():
        yield rows
        after = rows[-1].number
