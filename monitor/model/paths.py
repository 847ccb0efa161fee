"""How absolute, normalised paths lie to each other. Nothing here looks at a disk."""

from collections.abc import Iterator
from posixpath import dirname


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> Iterator[str]:
    """The path, its folder, that one's folder, and so on up."""
    yield path
    while (parent := dirname(path)) != path:
        yield parent
        path = parent
