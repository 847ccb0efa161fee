"""Whether and how checkpoints are kept from the trainer's rotation."""

from pydantic import BaseModel, ConfigDict, Field


class KeeperSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = Field(
        False, description="Keep the last good checkpoint by hard links, beside the checkpoints."
    )
    recent: int = Field(
        2, ge=1, le=100, description="Newest checkpoints kept too, in case trouble shows late."
    )
