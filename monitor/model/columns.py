"""Helpers for data that is held by column."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar, overload

from monitor.model.signals import Record, Rows

_T = TypeVar("_T")


class Picked(Sequence[_T]):
    """Some of a column's items. It copies none, so lines that are decoded on demand stay so."""

    def __init__(self, column: Sequence[_T], rows: Sequence[int]) -> None:
        self._column, self._rows = column, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[_T]:
        return map(self._column.__getitem__, self._rows)

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_T]: ...
    def __getitem__(self, index: int | slice) -> _T | Sequence[_T]:
        if isinstance(index, slice):
            return Picked(self._column, self._rows[index])
        return self._column[self._rows[index]]


def chained(pieces: Iterable[Iterable[_T]]) -> list[_T]:
    """Several times quicker than `itertools.chain` for long lists."""
    column: list[_T] = []
    for piece in pieces:
        column += piece
    return column


def as_rows(records: Iterable[Record]) -> Iterator[Rows]:
    """Turns each run of like records into columns."""

    def shape(record: Record) -> tuple[object, ...]:
        origin = (record.attempt, record.source_id, record.fidelity, record.template)
        return (record.step is None, *origin, *record.metrics)

    for _, group in groupby(records, shape):
        alike = list(group)
        first = alike[0]
        yield Rows(
            {name: [record.metrics[name] for record in alike] for name in first.metrics},
            [record.step for record in alike],
            first.fidelity,
            [record.at for record in alike],
            attempt=first.attempt,
            source_id=first.source_id,
            step_seconds=[record.step_seconds for record in alike],
            bar_steps=[record.bar_step for record in alike],
            offsets=[record.offset for record in alike],
            template=first.template,
        )
