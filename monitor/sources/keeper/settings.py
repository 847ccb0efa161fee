"""Whether and how checkpoints are kept from the trainer's rotation."""

from pydantic import BaseModel, ConfigDict, Field


class KeeperSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool | None = Field(
        None,
        description="Hard-link every checkpoint as it appears, or never write. Left unset, the "
        "last good one is linked once a critical alert spoils the weights.",
    )
    recent: int = Field(
        2, ge=1, le=100, description="Newest checkpoints kept too, in case trouble shows late."
    )
