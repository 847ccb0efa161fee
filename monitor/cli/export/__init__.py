"""`trainmon export`."""

import io
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO, cast

from typer import Argument, Option

from monitor.cli import options
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.model.signals import Record


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


def export(
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="RUN | PATH...",
            help="A stored run's id or name, or else files and folders to read.",
            show_default=False,
        ),
    ] = None,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Which run, where the paths hold several.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this metric. Repeatable.")
    ] = None,
    form: Annotated[
        Format | None,
        Option("--format", help="CSV or JSON Lines.", show_default="by the output's name, or csv"),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
    ] = None,
    db: options.Db = None,
    config: options.Config = None,
) -> None:
    """Write a run's metrics as CSV or JSON Lines. Each step is one row."""
    from monitor.cli.export import rows
    from monitor.cli.export.finding import found_run
    from monitor.store.runs import recall

    if form is None:
        is_json = output is not None and output.suffix.lower() in (".jsonl", ".ndjson", ".json")
        form = Format.JSONL if is_json else Format.CSV
    write = rows.write_csv if form is Format.CSV else rows.write_jsonl
    with found_run(sources or [], run, db, config) as found:
        layout = rows.Layout(found.run, metric or [])
        if output is not None:
            found.protect(output)
        with found.database.read() as connection, _opened(output) as file:
            batches = recall.records(connection, found.run["id"], None)
            # If the reader leaves early, the cursor must still be closed before its database.
            with closing(cast("Generator[list[Record], None, None]", batches)):
                write(file, layout, batches)


@contextmanager
def _opened(output: Path | None) -> Iterator[TextIO]:
    if output is None or str(output) == "-":
        cast("io.TextIOWrapper", sys.stdout).reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    try:
        with output.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise TrainmonError(f"{output}: {error.strerror}") from None
