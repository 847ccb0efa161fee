"""Where the reading of one file stood."""


def convert(kind: str, old: str) -> str:
    return old
