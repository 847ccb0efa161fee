"""One module a service."""

from importlib import import_module

from monitor.notify.channels.base import Channel

# The `type` in the TOML file, which is also the module, and its class. A module is imported only
# when it is used.
CHANNELS = {
    "webhook": "Webhook",
    "slack": "Slack",
    "discord": "Discord",
    "teams": "Teams",
    "pagerduty": "PagerDuty",
    "ntfy": "Ntfy",
    "email": "Email",
}


def channel_from(written: object) -> Channel:
    if isinstance(written, Channel):
        return written
    kind = written.get("type") if isinstance(written, dict) else None
    if not isinstance(kind, str) or kind not in CHANNELS:
        raise ValueError(f"a channel needs a `type`, one of {', '.join(CHANNELS)}")
    shape: type[Channel] = getattr(import_module(f"{__name__}.{kind}"), CHANNELS[kind])
    return shape.model_validate(written)
