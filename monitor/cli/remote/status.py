"""`trainmon status`."""

from typing import Annotated

from typer import Exit, Option

from monitor.cli import options
from monitor.cli.selection import Runs
from monitor.model.errors import TrainmonError


def status(
    runs: Runs = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep the table up to date.")] = False,
    as_json: options.Json = False,
    url: options.Url = None,
    token: options.Token = None,
    config: options.Config = None,
) -> None:
    """Show the runs. Exit 0 if no alert is firing, 1 if one is, 2 if that cannot be told."""
    if watch and as_json:
        raise TrainmonError("--watch and --json do not go together")
    from monitor.cli.display.page import Page
    from monitor.cli.remote.board import Board, keep_showing
    from monitor.cli.remote.daemons import connected, print_json

    with connected(url, token, config) as daemons:
        if watch:
            keep_showing(daemons, runs or ())
        board = Board(daemons, runs or ())
        if as_json:
            print_json("runs", board.whole_runs())
        else:
            page = Page()
            board.draw(page)
            page.show()
    if board.is_firing():
        raise Exit(1)
