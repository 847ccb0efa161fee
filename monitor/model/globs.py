"""How a user names runs."""

from fnmatch import fnmatchcase


def matches(glob: str, name: str) -> bool:
    # A name such as `sweep[3]` does not match itself as a glob.
    return name == glob or fnmatchcase(name, glob)
