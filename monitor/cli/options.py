"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monitor.model.errors import TrainmonError

Paths = Annotated[
    list[str] | None,
    Argument(metavar="PATH...", help="Files, folders and globs.", show_default=False),
]
Config = Annotated[Path | None, Option("--config", metavar="FILE", help="A TOML settings file.")]
Db = Annotated[
    str | None,
    Option("--db", metavar="FILE_OR_URL", help="A SQLite file or a postgresql:// URL."),
]
Host = Annotated[
    str | None, Option("--host", help="The address to serve on.", show_default="127.0.0.1")
]
Port = Annotated[
    int | None,
    Option("--port", help="The port to serve on.", show_default="8765, or the next free one"),
]
Token = Annotated[str | None, Option("--token", help="The API's bearer token.")]
Webhooks = Annotated[
    list[str] | None, Option("--webhook", metavar="URL", help="POST alerts here. Repeatable.")
]
Slacks = Annotated[
    list[str] | None, Option("--slack", metavar="URL", help="A Slack incoming webhook. Repeatable.")
]
StallAfter = Annotated[
    float | None,
    Option("--stall-after", metavar="SECONDS", help="A fixed limit in place of the learned one."),
]
Poll = Annotated[bool, Option("--poll", help="Use no file-system events.")]
Pid = Annotated[
    int | None, Option("--pid", min=1, help="The job's process, to tell dead from hung.")
]
Slurm = Annotated[bool, Option("--slurm", help="Follow all your SLURM jobs, present and future.")]
Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="TRAINMON_URL",
        help="The daemon's address.",
        show_default="the daemon on this machine",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def database_for(config: Path | None, db: str | None) -> str:
    """The database that was named, or else that of the one daemon on this machine."""
    from monitor import state_folder
    from monitor.settings import load_settings

    named = load_settings(config, db=db).db
    if named:
        return named
    known = sorted({note.database for note in state_folder.running_daemons()})
    if len(known) == 1:
        return known[0]
    if known:
        raise TrainmonError(f"daemons are using {' and '.join(known)}: choose one with --db")
    default = state_folder.folder("databases")
    raise TrainmonError(f"no daemon is running here, so give --db; its databases are in {default}")
