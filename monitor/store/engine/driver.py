"""The few things done past SQLAlchemy: for speed, or because the two databases differ."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeAlias

from sqlalchemy import (
    ClauseElement,
    Column,
    ColumnElement,
    Connection,
    Dialect,
    Double,
    Insert,
    Row,
    Select,
    Table,
    bindparam,
    literal_column,
)

AnyRow: TypeAlias = Row[*tuple[Any, ...]]
AnySelect: TypeAlias = Select[*tuple[Any, ...]]

_ROWS_PER_INSERT = (56, 8, 1)
"""The most keeps under the 999 parameters that an older SQLite allows."""
_ROWS_WORTH_A_COPY = 8
_MANY_ROWS = 256
"""So many pay for compiling a statement that serves one run alone."""


class Prepared:
    """A Core statement that is compiled once and then goes straight to the driver.

    That takes a tenth of the time, which counts on the path of every chunk. Values go in and
    come out as they are, with no help from their columns' types.
    """

    def __init__(self, statement: ClauseElement, columns: Sequence[str] = ()) -> None:
        """`columns` are those that an INSERT or UPDATE sets, each from the value of its name."""
        self._statement = statement
        self._columns = list(columns)
        self._compiled: dict[str, tuple[str, dict[str, Any]]] = {}

    def run(self, connection: Connection, **values: Any) -> Any:
        """Returns the driver's cursor."""
        sql, constants = self._compile(connection.dialect)
        cursor = connection.connection.cursor()
        cursor.execute(sql, constants | values)
        return cursor

    def run_many(self, connection: Connection, rows: Iterable[Mapping[str, Any]]) -> None:
        sql, _ = self._compile(connection.dialect)
        connection.connection.cursor().executemany(sql, list(rows))

    def _compile(self, dialect: Dialect) -> tuple[str, dict[str, Any]]:
        if dialect.name not in self._compiled:
            by_name = type(dialect)(paramstyle="named") if dialect.positional else dialect  # type: ignore[call-arg]
            compiled = self._statement.compile(dialect=by_name, column_keys=self._columns)
            constants = {
                name: value for name, value in compiled.params.items() if value is not None
            }
            self._compiled[dialect.name] = str(compiled), constants
        return self._compiled[dialect.name]


def among(column: Column[int], ids: Collection[int] = ()) -> ColumnElement[bool]:
    """Any number of ids, which may also be given as `ids` when the statement runs.

    They are spelled out, since an older SQLite allows 999 parameters.
    """
    return column.in_(bindparam("ids", list(ids), expanding=True, literal_execute=True))


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def database_time(connection: Connection) -> ColumnElement[float]:
    """Unix seconds by the database's clock."""
    if is_postgres(connection):
        return literal_column("date_part('epoch', statement_timestamp())", Double())
    return literal_column("((julianday('now') - 2440587.5) * 86400)", Double())


def lift_time_limits(connection: Connection) -> None:
    """For the rest of this transaction, which has good reason to be long."""
    if is_postgres(connection):
        for limit in ("statement", "lock", "idle_in_transaction_session"):
            connection.exec_driver_sql(f"SET LOCAL {limit}_timeout = 0")


def insert_row(connection: Connection, table: Table, values: Mapping[str, Any]) -> int:
    """Returns its id, without RETURNING: many clusters have a SQLite too old for that."""
    key = connection.execute(table.insert(), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def insert_if_new(connection: Connection, table: Table) -> Insert:
    """An INSERT that does nothing where the row's key is taken, as its `rowcount` then shows."""
    dialect = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    statement: Insert = dialect.insert(table).on_conflict_do_nothing()
    return statement.execution_options(preserve_rowcount=True)


def insert_columns(
    connection: Connection, table: Table, columns: Mapping[str, Sequence[Any]], **shared: int
) -> None:
    """Inserts a row for each position in the columns, by the fastest way that the driver has.

    `shared` are further columns, each with one value for all the rows.
    """
    count = len(next(iter(columns.values())))
    cursor: Any = connection.connection.cursor()
    if is_postgres(connection) or count < _MANY_ROWS:
        columns, shared = {**columns, **{name: [n] * count for name, n in shared.items()}}, {}
    names, rows = (*columns, *shared), zip(*columns.values(), strict=True)
    if is_postgres(connection) and count >= _ROWS_WORTH_A_COPY:
        copy_rows(connection, table, names, rows)
    elif is_postgres(connection):
        for row in rows:
            cursor.execute(_insert(table.name, names, ",".join(["%s"] * len(names)), 1), row)
    else:
        # Many rows to a statement, with the shared values spelt out, spare SQLite much work.
        marks = ",".join(["?"] * len(columns) + [f"{n:d}" for n in shared.values()])
        flat: list[Any] = [None] * (count * len(columns))
        for position, column in enumerate(columns.values()):
            flat[position :: len(columns)] = column
        done = 0
        for height in _ROWS_PER_INSERT:
            size = height * len(columns)
            if starts := range(done, len(flat) - size + 1, size):
                sql = _insert(table.name, names, marks, height)
                cursor.executemany(sql, [flat[start : start + size] for start in starts])
                done = starts[-1] + size


def copy_rows(
    connection: Connection, table: Table, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """PostgreSQL only."""
    cursor: Any = connection.connection.cursor()
    with cursor.copy(f"COPY {_target(table.name, names)} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


@lru_cache(maxsize=256)
def _insert(table: str, names: tuple[str, ...], marks: str, height: int) -> str:
    # An error undoes the whole transaction, so SQLite need not be ready to undo one statement.
    verb = "INSERT OR FAIL" if height > 1 else "INSERT"
    return f"{verb} INTO {_target(table, names)} VALUES " + ",".join([f"({marks})"] * height)


def _target(table: str, names: Sequence[str]) -> str:
    quoted = ",".join(f'"{name}"' for name in names)
    return f"{table} ({quoted})"
