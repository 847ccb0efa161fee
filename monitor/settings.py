"""All settings: a flag beats a `TRAINMON_*` variable, which beats the TOML file."""

import difflib
import os
import re
import socket
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from monitor.detectors.rule import Rule
from monitor.detectors.tuning import DetectorSettings, Tuning
from monitor.formats.encoding import decode
from monitor.formats.patterns import UserPattern
from monitor.model.errors import TrainmonError
from monitor.model.paths import is_within
from monitor.notify.settings import NotifySettings
from monitor.settings_file import default_file, settings_file
from monitor.sources.keeper.settings import KeeperSettings
from monitor.sources.settings import FollowSettings, SlurmSettings

VARIABLE_PREFIX = "TRAINMON_"
MAX_FILE_BYTES = 2**20
_WILDCARD = re.compile(r"[*?[]")
_SHORTHANDS = {"poll": ("follow", "poll"), "stall_after": ("detectors", "stall", "after")}
_Paths = Annotated[
    tuple[str, ...], BeforeValidator(lambda each: (each,) if isinstance(each, str) else each)
]


class NamedRun(BaseModel):
    """A run whose files the user lists, where trainmon's guess is wrong."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    logs_are_launches: ClassVar[bool] = True
    """Each distinctly named log is a launch of its own, such as `slurm-1.out` and `slurm-2.out`."""

    name: str = Field(min_length=1, max_length=200)
    files: _Paths = Field(min_length=1, description="Files, folders and globs.")

    @field_validator("files")
    @classmethod
    def _absolute(cls, files: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(os.path.abspath(os.path.expanduser(file)) for file in files)

    @cached_property
    def folder(self) -> str:
        fixed = (_WILDCARD.split(file)[0] for file in self.files)
        return os.path.commonpath([os.path.dirname(start) for start in fixed])

    def includes(self, path: str) -> bool:
        return any(
            is_within(path, file) or fnmatchcase(path, file) or fnmatchcase(path, f"{file}/*")
            for file in self.files
        )


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    paths: _Paths = ()
    db: str | None = None
    host: str = "127.0.0.1"
    port: int | None = Field(None, ge=0, le=65535)
    token: SecretStr | None = None
    webhook: tuple[SecretStr, ...] = ()
    slack: tuple[SecretStr, ...] = ()
    stall_after: float | None = Field(None, gt=0, allow_inf_nan=False)
    poll: bool | None = None
    retention_days: float | None = Field(None, gt=0, allow_inf_nan=False)
    host_name: str = Field(default_factory=socket.gethostname)
    volume: str | None = None

    run: tuple[NamedRun, ...] = ()
    pattern: tuple[UserPattern, ...] = ()
    rule: tuple[Rule, ...] = ()
    follow: FollowSettings = Field(default_factory=FollowSettings)
    slurm: SlurmSettings = Field(default_factory=SlurmSettings)
    detectors: DetectorSettings = Field(default_factory=DetectorSettings)
    keep_checkpoints: KeeperSettings = Field(default_factory=KeeperSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)

    @field_validator("webhook", "slack", mode="before")
    @classmethod
    def _urls(cls, written: object) -> object:
        return written.split() if isinstance(written, str) else written

    @field_validator("rule")
    @classmethod
    def _named_apart(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        if len({rule.name for rule in rules}) < len(rules):
            raise ValueError("two rules have the same name")
        return rules

    def named_run(self, path: str) -> NamedRun | None:
        return next((named for named in self.run if named.includes(path)), None)

    def tuning_for(self, run_name: str) -> Tuning:
        return self.detectors.for_run(run_name, self.rule)

    def following_slurm(self) -> Self:
        return self.model_copy(update={"slurm": self.slurm.model_copy(update={"follow": True})})

    def watched(self, given: list[str] | None, *, may_be_none: bool = False) -> list[str]:
        """The paths on the command line, or else those of the TOML file."""
        listed = [*self.paths, *(file for named in self.run for file in named.files)]
        paths = [os.path.expanduser(path) for path in given or listed]
        if not (paths or may_be_none) or not all(paths):
            raise TrainmonError("give a file, folder or glob to read")
        return paths

    def _with_shorthands(self) -> Self:
        """Moves the top-level keys that mirror flags into the sections that they belong to."""
        webhooks, slacks = (
            [url.get_secret_value() for url in urls] for urls in (self.webhook, self.slack)
        )
        update: dict[str, object] = {"notify": self.notify.with_urls(webhooks, slacks)}
        if self.stall_after is not None:
            update["detectors"] = self.detectors.with_stall_after(self.stall_after)
        if self.poll is not None:
            update["follow"] = self.follow.model_copy(update={"poll": self.poll})
        return self.model_copy(update=update)


def load_settings(config: Path | str | None = None, **flags: object) -> Settings:
    """A flag that is None, or an empty list, was not given. `trainmon run` adds `for_job`."""
    config = settings_file(config)
    from_file = _read_toml(config) if config else {}
    if flags.pop("for_job", False) and config == default_file():
        _leave_to_the_daemon(from_file)
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    variables = _read_variables()
    for shorthand, in_full in _SHORTHANDS.items():
        if _holds(variables, in_full):
            from_file.pop(shorthand, None)
    merged: dict[str, Any] = _merged(from_file, variables) | given
    try:
        return Settings(**merged)._with_shorthands()
    except ValidationError as error:
        problem = error.errors(include_input=False, include_url=False)[0]
        key = list(takewhile(lambda part: isinstance(part, str), problem["loc"]))
        if key and key[0] in given:
            origin = f"--{key[0]}".replace("_", "-")
        elif config and not (key and _holds(variables, key)):
            origin = str(config)
        else:
            origin = VARIABLE_PREFIX + "__".join(map(str, key)).upper()
        raise TrainmonError(f"{origin}: {_describe(problem)}") from None


def _leave_to_the_daemon(from_file: dict[str, Any]) -> None:
    """A job's monitor would find these in use, and its pings would hide a daemon that is dead."""
    from_file.pop("port", None)
    if "://" not in str(from_file.get("db")):
        from_file.pop("db", None)
    if isinstance(notify := from_file.get("notify"), dict):
        notify.pop("heartbeat_url", None)


def _read_variables() -> dict[str, Any]:
    prefixes = tuple(f"{VARIABLE_PREFIX}{name.upper()}" for name in Settings.model_fields)
    if not any(name.upper().startswith(prefixes) for name in os.environ):
        return {}
    # Imported only now, since it adds a sixth to the time and memory that a scan starts with.
    from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsError

    class FromVariables(BaseSettings, Settings):  # type: ignore[misc]
        paths: Annotated[tuple[str, ...], NoDecode] = ()
        webhook: Annotated[tuple[SecretStr, ...], NoDecode] = ()
        slack: Annotated[tuple[SecretStr, ...], NoDecode] = ()

    source = EnvSettingsSource(
        FromVariables, env_prefix=VARIABLE_PREFIX, env_nested_delimiter="__", env_ignore_empty=True
    )
    try:
        found = source()
    except SettingsError as error:
        raise TrainmonError(f"a TRAINMON_* variable is malformed: {error}") from None
    return found | ({"paths": found["paths"].split(os.pathsep)} if "paths" in found else {})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TrainmonError(f"{path}: over 1 MiB, so not a settings file")
        tables = tomllib.loads(decode(data, errors="strict"))
    except OSError as error:
        raise TrainmonError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise TrainmonError(f"{path}: not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TrainmonError(f"{path}: not valid TOML: {error}") from None
    return tables


def _merged(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    both = {
        key: _merged(lower[key], value)
        for key, value in upper.items()
        if isinstance(value, dict) and isinstance(lower.get(key), dict)
    }
    return lower | upper | both


def _holds(tables: object, key: Sequence[object]) -> bool:
    for part in key:
        if not isinstance(tables, dict) or part not in tables:
            return False
        tables = tables[part]
    return True


def _describe(problem: ErrorDetails) -> str:
    """Never the value itself, which may be a secret."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"`{key}`: {problem['msg'].removeprefix('Value error, ')}"
    section: Any = Settings
    for part in problem["loc"][:-1]:
        field = getattr(section, "model_fields", {}).get(part)
        section = field.annotation if field else None
    known = getattr(section, "model_fields", ())
    near = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
    return f"unknown key `{key}`" + (f"; did you mean `{near[0]}`?" if near else "")
