"""How a run is named on the command line."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from monitor.model.globs import matches

Runs = Annotated[
    list[str] | None,
    Argument(metavar="RUN...", help="Only these runs: ids, names or globs.", show_default=False),
]


def is_chosen(run_id: int | None, name: str | None, wanted: Sequence[str]) -> bool:
    """By id, name or glob. With nothing wanted, every run is."""
    return not wanted or any(each == str(run_id) or is_named(name, each) for each in wanted)


def is_named(name: str | None, glob: str) -> bool:
    return name is not None and matches(glob, name)
