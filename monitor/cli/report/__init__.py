"""`trainmon report`."""

import json
from typing import Annotated

from typer import Exit, Option

from monitor.cli import options
from monitor.cli.selection import Runs


def report(
    runs: Runs = None,
    since: Annotated[
        str, Option(metavar="DURATION", help="How far to look back, such as 90m or 7d.")
    ] = "12h",
    as_json: options.Json = False,
    url: options.Url = None,
    token: options.Token = None,
    db: options.Db = None,
    config: options.Config = None,
) -> None:
    """Say what happened overnight: what ended, restarted or needs you, and where the time went."""
    from monitor.cli.report.gathering import gather
    from monitor.cli.report.screen import print_report

    found, is_whole = gather(runs or [], since, url, token, db, config)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_report(found)
    if not is_whole:
        raise Exit(2)
