"""A user's own description of a log line: `[[pattern]]` in the settings file."""

from pydantic import BaseModel, ConfigDict, Field


class UserPattern(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    regex: str = Field(description="Searched for in each line; named groups are the values.")
    name: str = Field(default="pattern", description="What `trainmon doctor` calls it.")
