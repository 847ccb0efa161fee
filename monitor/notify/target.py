"""A channel made ready to send: named, with its secrets looked up, and under a deadline."""

import asyncio
import hashlib

from monitor.model.errors import TrainmonError
from monitor.notify.channels.base import Channel, Refusal
from monitor.notify.notice import Notice, Parcel
from monitor.notify.settings import NotifySettings
from monitor.notify.transport import Transport, quote


class Target:
    def __init__(self, channel: Channel, settings: NotifySettings) -> None:
        try:
            self.secrets = channel.look_up()
        except TrainmonError as error:
            raise TrainmonError(f"channel {channel.name or channel.type}: {error}") from None
        # Short enough to say nothing of the address, long enough to tell channels apart.
        digest = hashlib.sha256(channel.address(self.secrets).encode()).hexdigest()[:6]
        self.name = channel.name or f"{channel.type}-{digest}"
        self.channel = channel
        self.transport = Transport(settings.ca_file)
        self._settings = settings

    def parcel(self, message_id: str, thread: str, notices: list[Notice]) -> Parcel:
        return Parcel(message_id, thread, notices, self._settings.public_url)

    async def send(self, parcel: Parcel) -> str:
        """Returns the service's answer or raises Refusal; neither holds a secret."""
        try:
            async with asyncio.timeout(self._settings.timeout):
                said = await self.channel.send(parcel, self.secrets, self.transport)
        except Refusal as refusal:
            refusal.args = (quote(str(refusal), self.secrets.values()),)
            raise refusal from None
        except TimeoutError:
            raise Refusal(f"no answer within {self._settings.timeout:g} s") from None
        except TrainmonError as error:
            raise Refusal(str(error), unreachable=True) from None
        except Exception as error:
            # Its text is left out, since it might hold the URL.
            raise Refusal(
                f"trainmon could not send it: {type(error).__name__}", final=True
            ) from None
        return quote(said, self.secrets.values())


def targets(settings: NotifySettings) -> list[Target]:
    """An address that is given twice, as by flag and in the file, is one channel."""
    by_name: dict[str, Target] = {}
    addresses = set()
    for channel in settings.channel:
        target = Target(channel, settings)
        address = channel.type, channel.address(target.secrets)
        if address in addresses and channel.model_fields_set <= {"type", "url"}:
            continue
        if target.name in by_name:
            raise TrainmonError(f"two channels are named {target.name}: give each its own `name`")
        addresses.add(address)
        by_name[target.name] = target
    return list(by_name.values())
