"""How files are found and followed, and how SLURM is asked about their jobs."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class FollowSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    poll: bool = Field(False, description="Use no file-system events, only the sweep.")
    sweep_seconds: float = Field(
        0.5, ge=0.01, le=3600, description="Time between looks at files that events do not cover."
    )
    settle_seconds: float = Field(
        300.0, ge=0, description="An incomplete checkpoint unchanged for this long is corrupt."
    )
    hole_seconds: float = Field(
        5.0, ge=0, description="How long to wait for NFS to fill a run of NUL bytes in a log."
    )
    max_files: int = Field(
        20_000, ge=1, description="The most files to follow, and the most folders to search."
    )
    max_gz_ratio: int = Field(
        200, ge=1, description="Past its first 256 MiB, a .gz log may expand this many times."
    )


class SlurmSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    follow: bool = Field(False, description="Follow every job in the queue, as `--slurm` does.")
    poll_seconds: float = Field(10, ge=1, le=3600, description="Time between calls of `squeue`.")
    users: tuple[Annotated[str, Field(pattern=r"^\w[\w.@-]*$")], ...] = Field(
        (), description="Whose jobs to ask about, if not your own."
    )
