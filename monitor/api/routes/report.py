"""What happened lately, over all runs."""

import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from monitor.api.services import ServicesDep
from monitor.api.shapes import Json
from monitor.model.durations import seconds_in
from monitor.model.errors import TrainmonError
from monitor.model.report import Report
from monitor.store.runs.report import report

router = APIRouter(prefix="/api/v1", tags=["runs"])


@router.get("/report", response_model=Report)
def get_report(
    services: ServicesDep,
    since: Annotated[str, Query(max_length=100, description="Such as 90m, 12h or 7d.")] = "12h",
    run: Annotated[
        list[str] | None, Query(max_length=200, description="Ids, names or globs.")
    ] = None,
) -> Json:
    """What ended, restarted or needs a person, where that time went, and the hosts blamed."""
    now = time.time()
    try:
        start = max(0.0, now - seconds_in(since))
    except TrainmonError as error:
        raise HTTPException(422, str(error)) from None
    with services.database.read() as connection:
        return Json(report(connection, start, now, run or (), also_idle=True))
