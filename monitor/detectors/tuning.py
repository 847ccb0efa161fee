"""What users can change about each kind of alert, for all runs or by a run's name."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from monitor.model.globs import matches


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Switch(_Table):
    enabled: bool = Field(default=True, description="Whether this kind of alert fires at all.")


class LossScaleTuning(Switch):
    slide_halvings: int = Field(
        default=5, ge=1, description="Halvings below its recent peak in a slide."
    )
    slide_below: float = Field(
        default=512, gt=0, description="A slide must end at or under this scale."
    )
    burst_halvings: int = Field(default=4, ge=1, description="Halvings in a burst, at any scale.")
    burst_steps: int = Field(
        default=30, ge=1, description="The steps that a burst must lie within."
    )
    startup_steps: int = Field(
        default=200, ge=1, description="Steps with no fall that end the start-up search."
    )
    skipped_steps: int = Field(
        default=40, ge=2, description="Steps skipped on end, told or silent, that make a collapse."
    )


class NanTuning(Switch):
    gradient_steps: int = Field(
        default=30,
        ge=1,
        description="Steps of non-finite gradient norms that count while the loss is fine.",
    )


class StallTuning(Switch):
    after: float | None = Field(
        default=None, gt=0, description="A fixed limit in seconds, in place of the learned one."
    )
    min_seconds: float = Field(default=150, gt=0, description="The learned limit is never shorter.")
    factor: float = Field(
        default=5, gt=1, description="The limit, in usual gaps between signs of progress."
    )
    pause_seconds: float = Field(
        default=1800, gt=0, description="Silence allowed in the first evaluation or save."
    )
    startup_seconds: float = Field(
        default=1800, gt=0, description="Silence allowed to a live job before its first step."
    )


class SlowdownTuning(Switch):
    factor: float = Field(
        default=2, gt=1, description="How many times longer than usual a slow step is."
    )
    seconds: float = Field(
        default=600,
        gt=0,
        description="How long it must last; less in a run that is younger than this.",
    )


class CrashTuning(Switch):
    grace_seconds: float = Field(
        default=10, ge=0, description="How long to wait for a step after an error."
    )
    grace_steps: float = Field(
        default=3, ge=0, description="The same in steps; the longer wait applies."
    )


class RiseTuning(Switch):
    rise: float = Field(
        default=0.4, gt=0, description="The rise that counts, as a share of the loss."
    )
    min_rise: float = Field(default=0.05, ge=0, description="A smaller rise never counts.")


class SpikeTuning(RiseTuning):
    noise: float = Field(
        default=6, ge=0, description="The rise that counts, in units of the loss's noise."
    )


class DivergenceTuning(RiseTuning):
    noise: float = Field(
        default=3, ge=0, description="The rise that counts, in units of the loss's noise."
    )
    steps: int = Field(
        default=200, ge=1, description="How long the loss must stay up; less early in a run."
    )


class EvalTuning(Switch):
    rise: float = Field(
        default=0.07, gt=0, description="The rise that counts, as a share of the best."
    )
    noise: float = Field(
        default=6, ge=0, description="The same in units of the evaluations' noise."
    )
    evaluations: int = Field(
        default=3, ge=2, description="Evaluations in a row that must be worse."
    )


class OverdueTuning(Switch):
    intervals: float = Field(
        default=2.5, gt=1, description="Save intervals that may pass with no save."
    )


class DiskTuning(Switch):
    checkpoints: float = Field(default=1.1, gt=0, description="Free space needed, in checkpoints.")


class Tuning(_Table):
    """One table a kind of alert, named as the kind is."""

    loss_scale_collapse: LossScaleTuning = Field(default_factory=LossScaleTuning)
    nan: NanTuning = Field(default_factory=NanTuning)
    stall: StallTuning = Field(default_factory=StallTuning)
    slowdown: SlowdownTuning = Field(default_factory=SlowdownTuning)
    crash: CrashTuning = Field(default_factory=CrashTuning)
    loss_spike: SpikeTuning = Field(default_factory=SpikeTuning)
    divergence: DivergenceTuning = Field(default_factory=DivergenceTuning)
    eval_regression: EvalTuning = Field(default_factory=EvalTuning)
    checkpoint_overdue: OverdueTuning = Field(default_factory=OverdueTuning)
    checkpoint_corrupt: Switch = Field(default_factory=Switch)
    disk_low: DiskTuning = Field(default_factory=DiskTuning)


class DetectorSettings(Tuning):
    runs: dict[str, Tuning] = Field(
        default_factory=dict,
        description="Changes for runs whose name matches a glob; a later match wins.",
    )

    def for_run(self, name: str) -> Tuning:
        tables = self.model_dump(exclude={"runs"})
        for glob, changes in self.runs.items():
            if matches(glob, name):
                for kind, keys in changes.model_dump(exclude_unset=True).items():
                    tables[kind] |= keys
        return Tuning.model_validate(tables)

    def with_stall_after(self, seconds: float) -> Self:
        """A fixed stall limit for every run, since a flag beats whatever the file says."""
        tables = self.model_dump(exclude_unset=True)
        for tuning in (tables, *tables.get("runs", {}).values()):
            tuning.setdefault("stall", {})["after"] = seconds
        return self.model_validate(tables)
