"""Files the clues to who is to blame with the attempt that they are about."""

from msgspec import structs

from monitor.model.clues import Clue, Sign
from monitor.model.run import Attempt
from monitor.model.signals import CluesChanged
from monitor.tracking.context import Context

MAX_CLUES = 8192
"""They are saved with every chunk. This many hold the death of about 2,000 ranks."""
_ALIKE_CHARS = 40


def note(ctx: Context, clue: Clue) -> None:
    clue = structs.replace(clue, source_id=ctx.file.source_id)
    attempt = ctx.run.attempt if ctx.live else ctx.attempt
    if clue.sign is Sign.STARTED:
        _note_start(ctx, attempt, clue)
    elif ctx.file.undated_errors:
        _keep(ctx.file.undated_clues, clue)
    else:
        _add(ctx, attempt, clue)


def place_undated(ctx: Context, attempt: Attempt | None) -> None:
    """They go where the last death in their file has gone."""
    clues, ctx.file.undated_clues = ctx.file.undated_clues, {}
    for clue in clues.values():
        _add(ctx, attempt, clue)


def signal_changes(ctx: Context) -> None:
    """A death brings many clues at once, and the detectors weigh them only once."""
    if ctx.has_new_clues and ctx.run.attempt.failure:
        files = [file for file in ctx.run.files.values() if file.rank is not None]
        # Processes count up from 0, unlike the rank of a LoRA in a file's name.
        for file in files if {file.rank for file in files} >= {0, 1} else ():
            greeting = Clue(sign=Sign.STARTED, rank=file.rank, source_id=file.source_id)
            _keep(ctx.run.attempt.clues, greeting)
        ctx.update.signals.append(CluesChanged())
    ctx.has_new_clues = False


def _note_start(ctx: Context, attempt: Attempt, clue: Clue) -> None:
    """Ranks greet ahead of any other sign of a launch, so a late greeting is the next one's."""
    has_failed = attempt.failure is not None
    if clue.pid and clue.key in attempt.clues and not has_failed:
        return  # NCCL greets again for each new communicator.
    is_late = (ctx.current.used or ctx.live) if has_failed else attempt.trained and ctx.current.used
    if not is_late:
        _add(ctx, attempt, clue)
    elif attempt is ctx.run.attempt:
        _keep(ctx.run.next_clues, clue)
    else:
        _add(ctx, ctx.run.attempts[attempt.number], clue)


def _add(ctx: Context, attempt: Attempt | None, clue: Clue) -> None:
    if attempt is ctx.run.attempt:
        ctx.has_new_clues |= _keep(ctx.run.attempt.clues, clue)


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
