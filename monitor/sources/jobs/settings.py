"""The `[slurm]` section of the TOML file."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class SlurmSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    follow: bool = Field(False, description="Follow every job in the queue, as `--slurm` does.")
    poll_seconds: float = Field(10, ge=1, le=3600, description="Time between calls of `squeue`.")
    users: tuple[Annotated[str, Field(pattern=r"^\w[\w.@-]*$")], ...] = Field(
        (), description="Whose jobs to ask about, if not your own."
    )
