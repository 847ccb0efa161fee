"""Where a daemon's settings come from, so that it can read them again when a file changes."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from monitor.notify.secret import Secret
from monitor.settings import MAX_FILE_BYTES, Settings, load_settings
from monitor.settings_file import default_file, settings_file

Contents = dict[Path, bytes | None]


class SettingsSource:
    def __init__(self, config: Path | str | None = None, **flags: object) -> None:
        self._config, self._flags = config, flags
        self._loaded: Contents = {}
        self._last_seen: Contents = {}
        self._from_pipe: Settings | None = None
        self.first: Settings | None = None
        self.is_still = True
        """The files were the same at the last two looks, so no editor is halfway through one."""

    @property
    def file(self) -> Path:
        return settings_file(self._config) or default_file()

    def load(self) -> Settings:
        if self._from_pipe:
            return self._from_pipe
        # Once a default file is in use, its loss is an error and not a return to the defaults.
        self._config = settings_file(self._config)
        self._loaded = _read([self.file, *self._loaded])
        settings = load_settings(self._config, **self._flags)
        self._loaded = {self.file: self._loaded[self.file]} | _read(list(_secret_files(settings)))
        if self._config and not self.file.is_file():
            self._from_pipe = settings  # As from `--config <(…)`, which can be read only once.
        self.first = self.first or settings
        return settings

    def has_changed(self) -> bool:
        """Compares contents, since a network file system may report an old time for a minute."""
        seen = _read(list(self._loaded))
        self.is_still, self._last_seen = seen == self._last_seen, seen
        return self.is_still and seen != self._loaded


def _read(paths: list[Path]) -> Contents:
    contents: Contents = dict.fromkeys(paths)
    for path in contents:
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    contents[path] = file.read(MAX_FILE_BYTES)
    return contents


def _secret_files(part: object) -> Iterator[Path]:
    if isinstance(part, Secret) and part.file:
        yield part.file
    elif isinstance(part, BaseModel):
        for _, value in part:
            yield from _secret_files(value)
    elif isinstance(part, tuple):
        for each in part:
            yield from _secret_files(each)
