"""Which proxy the environment names for a URL.

httpx can read these variables itself, but it raises on an IPv6 range in `NO_PROXY`, and does not
match an IPv4 range. Clusters set both.
"""

import ipaddress
from urllib.parse import urlsplit
from urllib.request import getproxies

from monitor.model.errors import TrainmonError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(url: str) -> str | None:
    parts, proxies = urlsplit(url), getproxies()
    key = parts.scheme if parts.scheme in proxies else "all"
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if key not in proxies or any(_covers(entry, host, port) for entry in exempt):
        return None
    proxy = proxies[key].strip()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        address = urlsplit(proxy)
        if address.scheme in _SCHEMES and address.hostname and address.port != 0:
            return proxy
    except ValueError:
        pass
    # The value is left out, since it may hold a password.
    raise TrainmonError(f"{key.upper()}_PROXY does not name an HTTP or SOCKS5 proxy")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a domain, an address or a range of addresses, with or without a port."""
    entry = entry.rpartition("://")[2].rstrip("/")
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return entry == "*" or f".{host.rstrip('.')}".endswith(f".{entry.strip('*.')}")
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*"
