"""`trainmon silence`."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

from monitor.cli import options
from monitor.cli.remote import times
from monitor.model.alerts import Kind
from monitor.model.errors import TrainmonError


def silence(
    duration: Annotated[
        str | None,
        Argument(metavar="DURATION", help="Such as 30m, 2h or 1d12h.", show_default=False),
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="TIME", help="In place of a duration: 18:00, or 2031-03-10T09:00."),
    ] = None,
    run: Annotated[
        str | None, Option(metavar="GLOB", help="Only runs with such a name.", show_default="all")
    ] = None,
    kind: Annotated[
        Kind | None,
        Option(
            "--kind", metavar="KIND", help=f"Only one of {', '.join(Kind)}.", show_default="all"
        ),
    ] = None,
    comment: Annotated[str, Option(metavar="TEXT", help="Why.", show_default=False)] = "",
    remove: Annotated[
        list[int] | None, Option(metavar="ID", help="End this silence now. Repeatable.")
    ] = None,
    as_json: options.Json = False,
    url: options.Url = None,
    token: options.Token = None,
    config: options.Config = None,
) -> None:
    """Mute alerts for a time. With no time, list the silences in force."""
    if remove and (duration, until, run, kind) != (None,) * 4:
        raise TrainmonError("--remove takes one silence's id; repeat it for more")
    end = _end(duration, until)
    if end is None and (run is not None or kind or comment):
        raise TrainmonError("say for how long, as in `trainmon silence 2h`, or give --until")
    if run == "":
        raise TrainmonError("--run is empty; leave it out to silence every run")
    from monitor.cli.remote import silences
    from monitor.cli.remote.daemons import connected, print_json

    with connected(url, token, config) as daemons:
        if end is not None:
            found, describe = silences.add(daemons, run, kind, end, comment), silences.say_added
        elif remove:
            found, describe = silences.remove(daemons, remove), silences.say_ended
        else:
            found, describe = silences.in_force(daemons), silences.tabulate
        if as_json:
            print_json("silences", found)
        else:
            silences.show(daemons, found, describe)


def _end(duration: str | None, until: str | None) -> datetime | None:
    if duration is not None and until is not None:
        raise TrainmonError("give a duration or --until, not both")
    now = datetime.now(UTC)
    if until is not None:
        return times.at(until, now)
    return None if duration is None else times.after(duration, now)
