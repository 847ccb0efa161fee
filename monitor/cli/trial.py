"""`trainmon test-alert`."""

from typer import Exit, echo

from monitor.cli.options import Config, Slacks, Webhooks
from monitor.model.errors import TrainmonError


def test_alert(config: Config = None, webhook: Webhooks = None, slack: Slacks = None) -> None:  # noqa: PT028
    """Send a test message to every channel, and say what each answered."""
    from monitor.notify.trial import try_channels
    from monitor.settings import load_settings

    settings = load_settings(config, webhook=webhook, slack=slack).notify
    if not settings.channel:
        raise TrainmonError("no channel is set: give --webhook, --slack, or --config with one")
    results = try_channels(settings)
    width = max(len(result.channel) for result in results)
    for channel, worked, said in results:
        echo(f"{channel:{width}}  {'ok' if worked else 'FAILED':6}  {said}")
    if not all(result.worked for result in results):
        raise Exit(1)
