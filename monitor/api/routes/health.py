"""The liveness probe."""

from fastapi import APIRouter, HTTPException

from monitor.api.services import ServicesDep
from monitor.api.shapes import Problem

router = APIRouter(tags=["daemon"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", responses={503: {"model": Problem}})
async def get_health(services: ServicesDep) -> dict[str, str]:
    """200 while the tailer and the notifier are alive, even if they wait for the database."""
    if not services.healthy():
        raise HTTPException(503, "The tailer or the notifier has stopped.")
    return {"status": "ok"}
