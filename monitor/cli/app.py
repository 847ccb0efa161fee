"""The commands, and how their errors end the process.

Each command imports what it needs when it runs, so that the others start quickly.
"""

import logging
import os
import sys
from typing import Annotated

import typer

from monitor import __version__
from monitor.cli import demo, run, scan, trial, watch
from monitor.cli.messages import log_to_stderr
from monitor.model.errors import TrainmonError

app = typer.Typer(
    name="trainmon",
    help="Watch ML training jobs through the logs and checkpoints that they already write.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(watch.watch)
app.command()(scan.scan)
app.command(context_settings=run.CONTEXT)(run.run)
app.command()(demo.demo)
app.command()(trial.test_alert)
app.command()(watch.serve)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"trainmon {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    log_to_stderr()


def main() -> None:
    try:
        app(prog_name="trainmon")
    except TrainmonError as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(2)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; keep Python's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
