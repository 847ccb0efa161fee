"""A user's own description of a log line: `[[pattern]]` in the settings file."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class UserPattern(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    regex: str = Field(
        min_length=1,
        max_length=2000,
        description="Searched for in each line, in RE2 syntax. Its named groups are the values.",
    )
    name: str = Field(default="pattern", description="What `trainmon doctor` calls it.")
    means: Literal["reading", "overflow", "save", "launch", "finish", "failure", "nothing"] = Field(
        default="reading", description="What a matching line says; `nothing` hides the line."
    )
    cue: str = Field(
        default="", description="Text that every such line holds. It makes large logs much faster."
    )

    @model_validator(mode="after")
    def _check_regex(self) -> Self:
        from monitor.formats.text.cues import compile_pattern

        groups = compile_pattern(self.regex).groupindex
        if self.means == "reading" and not groups:
            raise ValueError("the regex needs a named group, such as (?P<loss>\\S+)")
        return self
