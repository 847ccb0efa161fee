"""`trainmon alerts`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from monitor.cli import options
from monitor.cli.selection import Runs, is_chosen
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.client.http import Client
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
    from monitor.cli.remote.daemons import connected, print_json

    def listed(client: "Client") -> list["AlertView"]:
        every = client.list_all("alerts", state="firing" if firing else None)
        return [each for each in every if is_chosen(each["run_id"], each["run_name"], runs or ())]

    with connected(url, token, config) as daemons:
        if ack:
            found = {
                client: [client.post(f"alerts/{alert['id']}/ack") for alert in held]
                for client, held in daemons.find("alert", ack).items()
            }
        else:
            found = daemons.ask(listed)
        if as_json:
            print_json("alerts", found)
        else:
            print_alerts(daemons, found, in_full=verbose, narrowed=bool(runs or firing))
