"""A job's own settings, as far as they say what to expect of it."""

from typing import Literal

from msgspec import Struct, structs

Precision = Literal["fp16", "bf16", "fp32"]


class RunConfig(Struct, frozen=True, omit_defaults=True):
    """None means unknown. An interval is None too when the job counts it in epochs."""

    max_steps: int | None = None
    save_steps: int | None = None
    logging_steps: int | None = None
    learning_rate: float | None = None
    precision: Precision | None = None

    total_steps: int | None = None
    """The planned steps where they were worked out, say from epochs, rather than set."""
    eval_steps: int | None = None
    epochs: float | None = None
    logging_first_step: bool | None = None
    save_total_limit: int | None = None
    lr_schedule: str | None = None
    """By the Trainer's names: `linear`, `cosine`, `constant` and so on."""
    warmup_steps: int | None = None
    warmup_ratio: float | None = None
    min_loss_scale: float | None = None
    output_dir: str | None = None
    dataset: str | None = None
    """The training data, as the newest launch names it."""
    gpus: int | None = None
    """How many the job trains on, over all its nodes."""
    time_limit: float | None = None
    """The seconds that the scheduler allows the job."""
    ends_at: float | None = None
    """When the scheduler will end the job, as log time."""

    def updated(self, newer: "RunConfig") -> "RunConfig":
        known = {key: value for key, value in structs.asdict(newer).items() if value is not None}
        return structs.replace(self, **known)
