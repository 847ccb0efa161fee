"""Silences, which mute alerts for a time."""

import time
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field, field_validator
from typing_extensions import TypedDict

from monitor.api.services import ServicesDep
from monitor.api.shapes import MAX_INTEGER, Id, Json
from monitor.model.alerts import Kind
from monitor.model.errors import TrainmonError
from monitor.model.globs import matches
from monitor.model.views import SilenceView
from monitor.store.alerts import silences
from monitor.store.runs import overview

MAX_GLOB_LENGTH = 1000
MAX_COMMENT_LENGTH = 4000

router = APIRouter(prefix="/api/v1/silences", tags=["silences"])


class NewSilence(BaseModel):
    # A misspelt `run` or `kind` would otherwise silence everything.
    model_config = ConfigDict(extra="forbid")

    run: str | None = Field(
        None,
        max_length=MAX_GLOB_LENGTH,
        pattern=r"^[^\x00]*$",
        description="A glob on the run's name, less any spaces around it; null for all runs.",
    )
    kind: Kind | None = Field(None, description="Null for all kinds.")
    until: datetime = Field(description="UTC, unless it names a zone.")
    comment: str | None = Field(None, max_length=MAX_COMMENT_LENGTH)

    @field_validator("run")
    @classmethod
    def _trim(cls, run: str | None) -> str | None:
        # A phone's keyboard adds a space after a word.
        if run and run.isspace():
            raise ValueError("`run` is blank; leave it out to silence every run")
        return run and run.strip()


class Silences(TypedDict):
    silences: list[SilenceView]


class Preview(TypedDict):
    runs: int
    """How many runs the glob covers now."""
    kinds: list[Kind]
    """All that can be silenced."""


@router.get("/preview", response_model=Preview)
def preview_silence(
    services: ServicesDep, run: Annotated[str, Query(max_length=MAX_GLOB_LENGTH)] = ""
) -> Json:
    """What a silence with this glob would cover."""
    with services.database.read() as connection:
        names = overview.run_names(connection).values()
    covered = sum(matches(run.strip() or "*", name) for name in names)
    return Json(Preview(runs=covered, kinds=list(Kind)))


@router.get("", response_model=Silences)
def list_silences(
    services: ServicesDep,
    run: Annotated[
        str | None,
        Query(max_length=MAX_GLOB_LENGTH, description="Only those that cover a run of this name."),
    ] = None,
) -> Json:
    """Those in force, oldest first."""
    with services.database.read() as connection:
        in_force = silences.active(connection, time.time())
    if run is not None:
        in_force = [each for each in in_force if silences.covers([each], run, each["kind"])]
    return Json(Silences(silences=in_force))


@router.post("", response_model=SilenceView, status_code=201)
def add_silence(services: ServicesDep, silence: NewSilence) -> Json:
    until = silence.until.replace(tzinfo=silence.until.tzinfo or UTC)
    with services.database.write() as connection:
        try:
            added = silences.add(
                connection,
                run=silence.run,
                kind=silence.kind,
                until=until.timestamp(),
                comment=silence.comment or "",
                now=time.time(),
            )
        except TrainmonError as refusal:
            raise HTTPException(422, str(refusal)) from None
    return Json(added, 201)


@router.delete("/{silence_id}", status_code=204)
def end_silence(services: ServicesDep, silence_id: Id) -> None:
    """What it held back and is still firing is then sent."""
    with services.database.write() as connection:
        if not silences.delete(connection, silence_id):
            raise HTTPException(404, f"There is no silence {silence_id}.")


@router.delete("", status_code=204)
def end_silence_by_query(
    services: ServicesDep, silence_id: Annotated[int, Query(alias="id", ge=0, le=MAX_INTEGER)]
) -> None:
    end_silence(services, silence_id)
