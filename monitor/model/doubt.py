"""The notes which say that a run's silence is no sign of its health."""

from collections.abc import Iterable

from monitor.model.files import Note
from monitor.model.views import NoteView

DOUBTS = {"no_steps": "no steps read", "no_loss": "no loss read", "loss_guessed": "loss guessed"}
"""Each code with a few words for a table, the gravest first."""

NO_LOSS = Note(
    "no_loss",
    "No training loss has been read, so a NaN, a spike or a divergence would not be seen.",
    "If the job prints one, `trainmon doctor` on its folder gives a [[pattern]] that reads it.",
)


def loss_guessed(name: str) -> Note:
    number = f"`{name}`" if name else "an unnamed number"
    return Note(
        "loss_guessed",
        f"Nothing is named as the training loss, so {number} is taken for it. That is a guess.",
        "`trainmon doctor` on the job's folder gives a [[pattern]] that confirms or corrects it.",
    )


def doubt_among(notes: Iterable[NoteView]) -> str | None:
    codes = {note["code"] for note in notes}
    return next((code for code in DOUBTS if code in codes), None)
