"""`trainmon alerts`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from monitor.cli import options
from monitor.cli.selection import Runs, is_chosen
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.cli.remote.client import Client
    from monitor.model.views import AlertView


def alerts(
    runs: Runs = None,
    firing: Annotated[bool, Option("--firing", help="Leave out resolved alerts.")] = False,
    verbose: Annotated[
        bool,
        Option("--verbose", "-v", help="Show every alert, with its evidence, advice and output."),
    ] = False,
    ack: Annotated[
        list[int] | None,
        Option("--ack", metavar="ID", help="Acknowledge this alert. Repeatable."),
    ] = None,
    as_json: options.Json = False,
    url: options.Url = None,
    token: options.Token = None,
    config: options.Config = None,
) -> None:
    """List alerts and how each was delivered, or acknowledge one."""
    if ack and (runs or firing):
        raise TrainmonError("--ack takes one alert's id; repeat it for more")
    from monitor.cli.remote.alert_list import print_alerts
    from monitor.cli.remote.daemons import connected

    def listed(client: "Client") -> list["AlertView"]:
        every = client.list_all("alerts", state="firing" if firing else None)
        return [each for each in every if is_chosen(each["run_id"], each["run_name"], runs or ())]

    with connected(url, token, config) as daemons:
        found = {} if ack else daemons.ask(listed)
        if ack:
            for alert_id, client in daemons.holders("alert", ack).items():
                found.setdefault(client, []).append(client.post(f"alerts/{alert_id}/ack"))
        if as_json:
            flat = [{**each, "daemon": client.url} for client in found for each in found[client]]
            print(json.dumps({"alerts": flat}, indent=2))
        else:
            print_alerts(daemons, found, in_full=verbose, narrowed=bool(runs or firing))
