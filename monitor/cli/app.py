"""The commands, and how their errors end the process.

Each command imports what it needs when it runs, so that the others start quickly.
"""

import logging
import sys
from typing import Annotated, NoReturn

import typer

from monitor import __version__
from monitor.cli import background, database, demo, doctor, export, report, run, scan, trial, watch
from monitor.cli.messages import log_to_stderr
from monitor.cli.remote import alerts, logs, silence, status
from monitor.cli.streams import prepare_streams
from monitor.model.errors import TrainmonError

app = typer.Typer(
    name="trainmon",
    help="Watch ML training jobs through the logs and checkpoints that they already write.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(short_help="Follow jobs, serve the dashboard and send alerts.")(watch.watch)
app.command(short_help="Start your background daemon on this host.")(background.start)
app.command()(background.add)
app.command(short_help="Have it stop watching paths.")(background.remove)
app.command()(background.stop)
app.command()(scan.scan)
app.command(context_settings=run.CONTEXT)(run.run)
app.command()(demo.demo)
app.command()(status.status)
app.command(short_help="Say what happened overnight.")(report.report)
app.command()(alerts.alerts)
app.command()(logs.logs)
app.command()(silence.silence)
app.command(short_help="Send a test message to every channel.")(trial.test_alert)
app.command()(doctor.doctor)
app.command()(export.export)
app.command(short_help="Serve and send from a database, reading no files.")(watch.serve)
app.command()(database.prune)
db = typer.Typer(help="Look after the database.", rich_markup_mode=None)
db.command()(database.copy)
app.add_typer(db, name="db")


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
    """Holds the options that come before a command."""


def main() -> None:
    prepare_streams()
    log_to_stderr()
    try:
        code = app(sys.argv[1:] or ["--help"], prog_name="trainmon", standalone_mode=False)
        sys.stdout.flush()
    except TrainmonError as error:
        _refuse(str(error))
    except FileNotFoundError as error:
        if error.filename is not None:
            raise
        _refuse("the working folder no longer exists")  # That is how `os.getcwd` fails.
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "trainmon"
        reason = error.format_message().replace("Value error, ", "")
        _refuse(f"{reason}{'' if reason.endswith(('.', '?')) else '.'} See `{command} --help`.")
    sys.exit(code if len(sys.argv) > 1 else 2)


def _refuse(reason: str) -> NoReturn:
    logging.getLogger(__name__).error("%s", " ".join(reason.splitlines()))
    sys.exit(2)
