"""What a host's name or address shows without a look-up."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")


def is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def node_name(host: str | None) -> str | None:
    """The short name, as SLURM and NCCL give it. A loopback name tells no two machines apart."""
    if not host or is_loopback(host):
        return None
    return host if is_address(host) else host.partition(".")[0]
