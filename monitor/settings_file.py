"""Which settings file is in use. Apart from `settings`, which is slow to import."""

import os
from pathlib import Path


def default_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "trainmon", "config.toml")


def settings_file(config: Path | str | None = None) -> Path | None:
    """The file that is named, or else the user's default one if it exists."""
    if named := config or os.environ.get("TRAINMON_CONFIG"):
        return Path(os.path.expanduser(named))
    return default_file() if os.path.lexists(default_file()) else None
