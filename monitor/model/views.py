"""The public JSON. The API, `--json` and webhooks all give these shapes."""

from typing import Any, Literal

from typing_extensions import TypedDict

from monitor.model.values import JsonNumber


class MetricView(TypedDict):
    count: int
    first: JsonNumber
    first_step: int | None
    last: JsonNumber
    last_step: int | None


class CheckpointView(TypedDict):
    name: str
    step: int | None
    status: str
    path: str | None
    size_bytes: int | None
    problem: str | None
    kept_at: str | None
    spoiled: bool


class DeliveryView(TypedDict):
    channel: str
    type: str
    state: str
    tries: int
    last_error: str | None
    delivered_at: str | None


class ActionView(TypedDict):
    name: str
    state: str
    exit_code: int | None
    output: str
    started_at: str | None


class CulpritView(TypedDict):
    rank: int | None
    host: str | None
    reason: str


class AlertView(TypedDict):
    id: int
    run_id: int | None
    run_name: str | None
    incident_id: int
    kind: str
    rule: str | None
    severity: Literal["warning", "critical"]
    state: Literal["firing", "resolved"]
    attempt: int | None
    step: int | None
    at: str | None
    created_at: str
    resolved_at: str | None
    acked_at: str | None
    summary: str
    evidence: list[str]
    advice: str
    culprit: CulpritView | None
    resolution: str | None
    deliveries: list[DeliveryView]
    actions: list[ActionView]


class NoteView(TypedDict):
    code: str
    text: str
    fix: str | None


class JobView(TypedDict):
    id: str
    name: str | None
    nodes: str | None
    gpus: int | None
    ends_at: str | None


class RunBasics(TypedDict):
    """What both a run's full view and its row in the overview have."""

    id: int
    name: str
    host: str
    folder: str
    job: JobView | None
    state: str
    cause: str | None
    attempt: int
    step: int | None
    total_steps: int | None
    seconds_per_step: float | None
    eta_seconds: int | None
    doubt: str | None
    """The code of a note which says that silence is no sign of health, if there is one."""
    updated_at: str


class RunView(RunBasics):
    files: list[str]
    overflows: int
    silent_skips: int | None
    loss_scale: JsonNumber | None
    metrics: dict[str, MetricView]
    config: dict[str, Any]
    checkpoints: list[CheckpointView]
    last_good_checkpoint: str | None
    alerts: list[AlertView]
    time_spent: dict[str, float]
    goodput: float | None
    gpu_hours_lost: float | None
    notes: list[NoteView]


class SeriesView(TypedDict):
    steps: list[int | None]
    times: list[str | None]
    values: list[JsonNumber]


class EventView(TypedDict):
    id: int
    kind: str
    attempt: int
    step: int | None
    at: str | None
    data: dict[str, Any]


class SilenceView(TypedDict):
    id: int
    run: str | None
    kind: str | None
    until: str
    comment: str
    created_at: str
