"""Words an alert's advice so that it is safe to obey, whatever has happened to the job since."""

from msgspec import Struct

from monitor.detectors.base import Move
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


def spell_out(
    remedy: Remedy, last_good: Checkpoint | None, run: RunState, *, is_newest: bool, has_ended: bool
) -> str:
    """`is_newest` says that the alert is of the newest attempt, which `has_ended` is about."""
    if remedy.is_handled:
        return remedy.action
    move, successor = "", run.attempt.successor
    if has_ended and successor:
        move = f"Job {successor} is queued to go on, so launch no other unless you cancel it."
    elif is_newest and remedy.move == "stop" and not has_ended:
        move = "Stop the job."
    elif is_newest and remedy.move == "resume":
        move = "Resume it."
    sentences = (remedy.action, move, remedy.advice, _checkpoint(last_good, run))
    return " ".join(filter(None, sentences))


def _checkpoint(checkpoint: Checkpoint | None, run: RunState) -> str:
    if checkpoint is None:
        if run.checkpoints:
            return "No good checkpoint from before the trouble is left."
        return "No checkpoint of this run has been seen."
    if checkpoint.status is CheckpointStatus.DELETED:
        return f"The last good checkpoint is {checkpoint.name}, kept at {checkpoint.kept_at}."
    if checkpoint.status is CheckpointStatus.UNSEEN:
        return f"The last good checkpoint is {checkpoint.name}, if it is still there."
    return f"The last good checkpoint is {checkpoint.name}."
