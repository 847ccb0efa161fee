"""Words an alert's advice so that it is safe to obey, whatever has happened to the job since."""

from msgspec import Struct

from monitor.detectors.base import Move
from monitor.model.hosts import is_address
from monitor.model.run import Checkpoint, CheckpointStatus, RunState


class Remedy(Struct, omit_defaults=True):
    """What a firing alert's advice is made from."""

    advice: str
    sound_until: int | None = None
    """It is None if the trouble does no harm to the weights."""
    move: Move | None = None
    action: str = ""
    """What trainmon itself is doing about it. This sentence leads the advice."""
    is_handled: bool = False
    """Trainmon's own action leaves nothing to advise."""
    exclusion: str = ""
    """It says so if the culprit's host has been to blame before."""


def spell_out(
    remedy: Remedy, last_good: Checkpoint | None, run: RunState, *, is_newest: bool, has_ended: bool
) -> str:
    """`is_newest` says that the alert is of the newest attempt, which `has_ended` is about."""
    if remedy.is_handled:
        return f"{remedy.action} {remedy.exclusion}".strip()
    move, successor = "", run.attempt.successor
    if has_ended and successor:
        move = f"Job {successor} is queued to go on, so launch no other unless you cancel it."
    elif is_newest and remedy.move == "stop" and not has_ended:
        move = "Stop the job."
    elif is_newest and remedy.move == "resume":
        move = "Resume it."
    sentences = (remedy.action, remedy.exclusion, move, remedy.advice, _checkpoint(last_good, run))
    return " ".join(filter(None, sentences))


def exclusion(host: str, failures: int) -> str:
    if failures < 2:
        return ""
    again = "a second failure" if failures == 2 else f"{failures} failures"
    how = "" if is_address(host) else f": sbatch --exclude={host}"
    return f"Host {host} is now to blame for {again}. Unless the job is at fault, avoid it{how}."


def deletion_warning(good: Checkpoint, run: RunState) -> str:
    """Says when a job that goes on saving will delete this checkpoint, unless it is kept."""
    if good.kept_at:
        return ""
    if not any(map(str.isdigit, good.name)):
        return "Copy it now: the trainer's next save may overwrite it."
    saves = [each for each in run.checkpoints.values() if each.step is not None]
    steps = sorted({0, *(each.step or 0 for each in saves)})
    if good.step is None or len(steps) < 2:
        return ""
    every, limit = run.config.save_steps or steps[-1] - steps[-2], run.config.save_total_limit
    if limit is None and any(each.status is CheckpointStatus.DELETED for each in saves):
        limit = sum(each.status is CheckpointStatus.WHOLE for each in saves)
    next_save = ((run.attempt.step or 0) // every + 1) * every
    if not limit:
        return f"Copy it now: a trainer that limits its saves may delete it from step {next_save}."
    step = max(good.step + limit * every, min(next_save, steps[-1] + every))
    is_safe = step > (run.planned_steps(run.attempt) or step)
    return "" if is_safe else f"Copy it now: the trainer will delete it at step {step}."


def _checkpoint(checkpoint: Checkpoint | None, run: RunState) -> str:
    if checkpoint is None:
        if run.checkpoints:
            return "No good checkpoint from before the trouble is left."
        return "No checkpoint of this run has been seen."
    if checkpoint.kept_at:
        return f"The last good checkpoint is {checkpoint.name}, kept at {checkpoint.kept_at}."
    if checkpoint.status is CheckpointStatus.UNSEEN:
        return f"The last good checkpoint is {checkpoint.name}, if it is still there."
    return f"The last good checkpoint is {checkpoint.name}."
