"""Files the clues to who is to blame with the attempt that they are about."""

from msgspec import structs

from monitor.model.clues import Clue, Sign
from monitor.model.run import Attempt
from monitor.model.signals import CluesChanged
from monitor.tracking.context import Context
from monitor.tracking.state import FileState

MAX_CLUES = 8192
"""They are saved with every chunk. This many hold the death of about 2,000 ranks."""
_ALIKE_CHARS = 40


class Clues:
    def __init__(self, context: Context) -> None:
        self._context, self._state, self._run = context, context.state, context.run
        self._has_news = False

    def note(self, file: FileState, clue: Clue) -> None:
        clue, context = structs.replace(clue, source_id=file.source_id), self._context
        attempt = self._run.attempt if context.live else context.attempt_of(file)[0]
        if clue.sign is Sign.STARTED:
            self._note_start(file, attempt, clue)
        elif file.undated_errors:
            _keep(file.undated_clues, clue)
        else:
            self._add(attempt, clue)

    def place_undated(self, file: FileState, attempt: Attempt | None) -> None:
        """They go where the last death in their file has gone."""
        clues, file.undated_clues = file.undated_clues, {}
        for clue in clues.values():
            self._add(attempt, clue)

    def tell(self) -> None:
        """A death brings many clues at once, and the detectors weigh them only once."""
        if self._has_news and self._run.attempt.failure:
            self._note_file_names()
            self._context.update.signals.append(CluesChanged())
        self._has_news = False

    def _note_file_names(self) -> None:
        """Processes count up from 0, unlike the rank of a LoRA in a file's name."""
        files = [file for file in self._state.files.values() if file.rank is not None]
        if {file.rank for file in files} >= {0, 1}:
            for file in files:
                greeting = Clue(sign=Sign.STARTED, rank=file.rank, source_id=file.source_id)
                self._add(self._run.attempt, greeting)

    def _note_start(self, file: FileState, attempt: Attempt, clue: Clue) -> None:
        """Ranks greet ahead of any other sign of a launch, so a late greeting is the next one's."""
        has_failed = attempt.failure is not None
        if clue.pid and clue.key in attempt.clues and not has_failed:
            return  # NCCL greets again for each new communicator.
        is_late = attempt.trained or has_failed
        is_late &= file.current.used or (self._context.live and has_failed)
        if not is_late:
            self._add(attempt, clue)
        elif attempt is self._run.attempt:
            _keep(self._state.next_clues, clue)
        else:
            self._add(self._run.attempts[attempt.number], clue)

    def _add(self, attempt: Attempt | None, clue: Clue) -> None:
        if attempt is self._run.attempt:
            self._has_news |= _keep(self._run.attempt.clues, clue)


def _keep(clues: dict[str, Clue], clue: Clue) -> bool:
    """Whether it is news. A rank's own error may come after thousands of its victims'."""
    is_error = clue.sign is Sign.RAISED
    if (known := clues.get(clue.key)) is not None:
        is_again = is_error and known.line[:_ALIKE_CHARS] == clue.line[:_ALIKE_CHARS]
        known.is_repeated |= is_again
        return is_again
    if has_room := len(clues) < MAX_CLUES * (1 + is_error):
        clues[clue.key] = clue
    return has_room
