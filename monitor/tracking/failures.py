"""Picks the cause of a death from the many errors that it prints."""

from msgspec import structs

from monitor.model.events import Cause, Failure

_EXPLAINS_A_KILL = {Cause.TIME_LIMIT, Cause.PREEMPTED, Cause.OUT_OF_MEMORY, Cause.HARDWARE}
_ROOT_CAUSES = {Cause.OUT_OF_MEMORY, Cause.DISK_FULL, Cause.HARDWARE, Cause.LOSS_SCALE_MINIMUM}
_ONE_DEATH_SECONDS = 120.0
_BY_THE_SCHEDULER = {Cause.TIME_LIMIT, Cause.PREEMPTED}


def explain(known: Failure, later: Failure, *, same_file: bool) -> Failure:
    """The first error stands, unless it only shows that something else went wrong."""
    chosen = later if _says_more(known, later, same_file) else known
    final, uncaught = known.final or later.final, known.uncaught or later.uncaught
    if (chosen.final, chosen.uncaught) == (final, uncaught):
        return chosen
    return structs.replace(chosen, final=final, uncaught=uncaught)


def _says_more(known: Failure, later: Failure, same_file: bool) -> bool:
    if known.cause is later.cause:
        return known.echo and not later.echo
    if known.cause in _BY_THE_SCHEDULER:
        return False
    if known.cause is Cause.KILLED and later.cause in _EXPLAINS_A_KILL:
        return True
    if known.echo or later.echo:
        # A launcher names the signal only after its first, vaguer report.
        vague = known.echo and known.cause is Cause.EXCEPTION
        return not later.echo or (vague and later.cause is Cause.KILLED)
    if known.cause in (Cause.EXCEPTION, Cause.NCCL) and later.cause in _ROOT_CAUSES:
        return True
    if same_file:
        return False
    # Rank logs are read in no useful order, and the ranks that report NCCL errors are victims.
    if Cause.NCCL in (known.cause, later.cause):
        return known.cause is Cause.NCCL and later.cause is not Cause.KILLED
    return known.at is not None and later.at is not None and later.at < known.at


def episodes(failures: list[Failure]) -> list[list[Failure]]:
    """One file's errors, parted where one death is over and another begins."""
    parted: list[list[Failure]] = [[]]
    for failure in failures:
        notices = [earlier for earlier in parted[-1] if earlier.final]
        if notices and _is_new_trouble(notices[0], failure):
            parted.append([])
        parted[-1].append(failure)
    return parted


def _is_new_trouble(notice: Failure, failure: Failure) -> bool:
    if notice.at is not None and failure.at is not None:
        return failure.at - notice.at > _ONE_DEATH_SECONDS
    return not (failure.final or failure.echo or failure.cause in (Cause.KILLED, Cause.NCCL))
