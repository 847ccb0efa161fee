"""A channel made ready to send: named, with its secrets looked up, and under a deadline."""

import asyncio
import hashlib

from monitor.model.errors import TrainmonError
from monitor.notify.channels.base import Channel, SendError
from monitor.notify.notice import Envelope, Notice
from monitor.notify.settings import NotifySettings
from monitor.notify.transport import Transport, quote


class Endpoint:
    def __init__(self, channel: Channel, settings: NotifySettings) -> None:
        try:
            self.secrets = channel.look_up()
        except TrainmonError as error:
            raise TrainmonError(f"channel {channel.name or channel.type}: {error}") from None
        # Six digits tell channels apart and reveal nothing of the address.
        digest = hashlib.sha256(channel.address(self.secrets).encode()).hexdigest()[:6]
        self.name = channel.name or f"{channel.type}-{digest}"
        self.channel = channel
        self.transport = Transport(settings.ca_file)
        self._settings = settings

    def envelope(self, message_id: str, thread: str, notices: list[Notice]) -> Envelope:
        return Envelope(message_id, thread, notices, self._settings.public_url)

    async def send(self, envelope: Envelope) -> str:
        """Returns the service's answer or raises SendError; neither holds a secret."""
        try:
            async with asyncio.timeout(self._settings.timeout):
                said = await self.channel.send(envelope, self.secrets, self.transport)
        except SendError as error:
            error.args = (quote(str(error), self.secrets.values()),)
            raise error from None
        except TimeoutError:
            raise SendError(f"no answer within {self._settings.timeout:g} s") from None
        except TrainmonError as error:
            raise SendError(str(error), unreachable=True) from None
        except Exception as error:
            # The error's text is left out, since it might hold the URL.
            raise SendError(
                f"trainmon could not send it: {type(error).__name__}", final=True
            ) from None
        return quote(said, self.secrets.values())


def endpoints(settings: NotifySettings) -> list[Endpoint]:
    """An address that is given twice, as by flag and in the file, is one channel."""
    by_name: dict[str, Endpoint] = {}
    addresses = set()
    for channel in settings.channel:
        endpoint = Endpoint(channel, settings)
        address = channel.type, channel.address(endpoint.secrets)
        if address in addresses and channel.model_fields_set <= {"type", "url"}:
            continue
        if endpoint.name in by_name:
            raise TrainmonError(f"two channels are named {endpoint.name}: give each its own `name`")
        addresses.add(address)
        by_name[endpoint.name] = endpoint
    return list(by_name.values())
