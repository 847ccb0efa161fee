"""All runs in brief: what the dashboard needs to list and compare them."""

import time
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from typing_extensions import TypedDict

from monitor.api.services import ServicesDep
from monitor.api.shapes import MAX_INTEGER, Json
from monitor.model.globs import matches
from monitor.model.values import EVAL_LOSS, LOSS, LOSS_SCALE, JsonNumber
from monitor.model.views import SilenceView
from monitor.store.alerts import silences
from monitor.store.engine.text import plain
from monitor.store.runs import job_settings, overview
from monitor.store.series import curves

MAX_UNREAD = 100
MAX_RUNS_AT_ONCE = 200
SPARKLINE_POINTS = 64
# A run is drawn by the first of these that it has.
SPARKLINE_METRICS = (LOSS, EVAL_LOSS, LOSS_SCALE)

RunIds = Annotated[
    list[Annotated[int, Field(ge=0, le=MAX_INTEGER)]], Query(max_length=MAX_RUNS_AT_ONCE)
]

router = APIRouter(prefix="/api/v1", tags=["runs"])


class CoveringSilence(SilenceView):
    run_ids: list[int]


class Unread(TypedDict):
    path: str
    reason: str


class Overview(overview.Overview):
    silences: list[CoveringSilence]
    unread: list[Unread]
    """Files and folders that may hold logs, but are past a limit or cannot be read."""
    unread_count: int


class Sparkline(TypedDict):
    run_id: int
    metric: str
    steps: list[int | None]
    values: list[JsonNumber]


class Sparklines(TypedDict):
    sparklines: list[Sparkline]


class RunSettings(TypedDict):
    run_id: int
    settings: dict[str, job_settings.Value]


class SettingsOfRuns(TypedDict):
    runs: list[RunSettings]


@router.get("/overview", response_model=Overview)
def get_overview(services: ServicesDep) -> Json:
    """A short row for every run, oldest first, the silences in force, and what is not read."""
    with services.database.read() as connection:
        briefs = overview.overview(connection)
        in_force = silences.active(connection, time.time())

    def covered(silence: SilenceView) -> list[int]:
        return [run["id"] for run in briefs["runs"] if matches(silence["run"] or "*", run["name"])]

    muted: list[CoveringSilence] = [{**each, "run_ids": covered(each)} for each in in_force]
    skips = services.unread()
    unread = [Unread(path=plain(s.path), reason=plain(s.reason)) for s in skips[:MAX_UNREAD]]
    return Json(Overview(**briefs, silences=muted, unread=unread, unread_count=len(skips)))


@router.get("/sparklines", response_model=Sparklines)
def get_sparklines(services: ServicesDep, run_id: RunIds) -> Json:
    """The outline of each run's loss, or failing that its evaluation loss or loss scale."""
    drawn: dict[int, Sparkline] = {}
    with services.database.read() as connection:
        for metric in SPARKLINE_METRICS:
            left = [each for each in run_id if each not in drawn]
            for each, line in curves.sparklines(connection, left, metric, SPARKLINE_POINTS).items():
                drawn[each] = Sparkline(
                    run_id=each, metric=metric, steps=line["steps"], values=line["values"]
                )
    return Json(Sparklines(sparklines=list(drawn.values())))


@router.get("/settings", response_model=SettingsOfRuns)
def get_settings(services: ServicesDep, run_id: RunIds) -> Json:
    """Every setting that each run's files have shown, with secrets masked."""
    with services.database.read() as connection:
        found = job_settings.of_runs(connection, run_id)
    runs = [RunSettings(run_id=each, settings=settings) for each, settings in found.items()]
    return Json(SettingsOfRuns(runs=runs))
