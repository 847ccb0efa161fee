"""The health probe."""

from fastapi import APIRouter, HTTPException, Request

from monitor.api.services import ServicesDep
from monitor.api.shapes import Problem

router = APIRouter(tags=["daemon"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", responses={503: {"model": Problem}})
async def get_health(request: Request, services: ServicesDep) -> dict[str, str]:
    """200 while a NaN that was written now would be told."""
    if problems := services.problems():
        # The probe is open to all, and the reasons name files and hosts.
        reasons = f": {'; '.join(problems)}" if request.state.is_admitted() else ""
        raise HTTPException(503, f"trainmon cannot raise alerts{reasons}.")
    return {"status": "ok"}
