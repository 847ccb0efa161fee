"""`trainmon logs`."""

from typing import Annotated

from typer import Argument, Exit, Option

from monitor.cli import options
from monitor.model.errors import TrainmonError

MAX_LINES = 1000


def logs(
    run: Annotated[str, Argument(metavar="RUN", help="Its id, its name or a glob.")],
    step: Annotated[
        int | None, Option(metavar="N", min=0, help="The lines around this step.")
    ] = None,
    attempt: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Which attempt's step.", show_default="the newest"),
    ] = None,
    search: Annotated[
        str | None, Option(metavar="TEXT", help="The lines that hold this text, in any case.")
    ] = None,
    file: Annotated[
        str | None, Option(metavar="NAME", help="One of the run's logs, by its name or a glob.")
    ] = None,
    lines: Annotated[
        int, Option("--lines", "-n", metavar="N", min=1, max=MAX_LINES, help="How many at most.")
    ] = 40,
    as_json: options.Json = False,
    url: options.Url = None,
    token: options.Token = None,
    config: options.Config = None,
) -> None:
    """Show a run's log: its end, the lines around a step, or those that match."""
    if step is not None and search is not None:
        raise TrainmonError("give --step or --search, not both")
    if attempt is not None and step is None:
        raise TrainmonError("--attempt needs --step")
    from monitor.cli.remote import log_page
    from monitor.cli.remote.daemons import connected, print_json

    with connected(url, token, config) as daemons:
        client, run_id = log_page.find_run(daemons, run)
        page = log_page.fetch(client, run_id, file, lines, step, attempt, search)
        if as_json:
            print_json("logs", {client: [page]})
        else:
            log_page.show(page, step, is_search=search is not None)
    if page.get("problem") or not page["lines"]:
        raise Exit(1)
