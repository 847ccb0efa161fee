"""The `[notify]` section of the TOML file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from monitor.model.alerts import Severity
from monitor.notify import placeholders
from monitor.notify.channels import channel_from
from monitor.notify.channels.base import Channel
from monitor.notify.routing import NAME_PATTERN, Route, Section
from monitor.notify.secret import Secret, url_problem


class Action(Route):
    name: str = Field(pattern=NAME_PATTERN, description="Shown with the alert.")
    command: tuple[str, ...] = Field((), description="The program and its arguments; no shell.")
    stop_job: bool = Field(False, description="Stop the job that `trainmon run` started.")
    min_severity: Severity = Field(
        Severity.CRITICAL, description="Without `kinds`, only critical alerts act by default."
    )
    timeout: float = Field(60, gt=0, le=86400, description="Seconds until the command is killed.")
    dry_run: bool = Field(False, description="Only note what would have been done.")

    @model_validator(mode="before")
    @classmethod
    def _named_kinds_act_at_any_severity(cls, written: object) -> object:
        if isinstance(written, dict) and written.get("kinds"):
            return {"min_severity": Severity.WARNING, **written}
        return written

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_list(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError('must be a list, such as ["scancel", "{job_id}"]: there is no shell')
        return command

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.command:
            placeholders.check(self.command)
        elif not self.stop_job:
            raise ValueError("an action needs a `command`, or `stop_job = true`")
        return self


class NotifySettings(Section):
    channel: tuple[Annotated[SerializeAsAny[Channel], BeforeValidator(channel_from)], ...] = Field(
        (), description="Where alerts are sent."
    )
    action: tuple[Action, ...] = Field((), description="What is done on an alert.")
    public_url: str | None = Field(
        None, description="The dashboard's address as readers reach it; messages link there."
    )
    ca_file: Path | None = Field(None, description="A private CA to trust as well, in PEM form.")
    timeout: float = Field(15, gt=0, le=600, description="Seconds that one try may take in all.")
    group_wait: float = Field(
        3, ge=0, le=600, description="Seconds that a burst of alerts is held for more of its kind."
    )
    report_after: float = Field(
        600, ge=0, description="Seconds of failing until a channel is reported on the others."
    )
    give_up_after: float = Field(
        7 * 86400, ge=0, description="Seconds after which a message is no longer tried again."
    )
    heartbeat_url: Secret | None = Field(None, description="Pinged while the daemon is healthy.")
    heartbeat_every: float = Field(60, gt=0, le=86400, description="Seconds between pings.")

    @field_validator("public_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url and (problem := url_problem(url)):
            raise ValueError(problem)
        return url.rstrip("/") if url else None

    @field_validator("action")
    @classmethod
    def _names_differ(cls, actions: tuple[Action, ...]) -> tuple[Action, ...]:
        if len({action.name for action in actions}) < len(actions):
            raise ValueError("two actions have the same name")
        return actions

    def with_urls(self, webhooks: Sequence[str] = (), slacks: Sequence[str] = ()) -> Self:
        """Adds the channels given by flag or variable."""
        added = [
            channel_from({"type": kind, "url": Secret(url).reveal_url(f"the --{kind} URL")})
            for kind, urls in (("webhook", webhooks), ("slack", slacks))
            for url in dict.fromkeys(urls)
        ]
        return self.model_copy(update={"channel": (*self.channel, *added)})
