"""Picks the cause of a death from the many errors that it prints."""

from msgspec import structs

from monitor.model.events import Cause, Failure

ROUTINE = (Cause.TIME_LIMIT, Cause.PREEMPTED)
"""The scheduler stops jobs for these as a matter of course."""
ONE_DEATH_SECONDS = 120.0
"""The errors of one death lie no further apart than this."""
_NCCL_WAIT_SECONDS = 1800.0
_EXPLAINS_A_KILL = {*ROUTINE, Cause.OUT_OF_MEMORY, Cause.HARDWARE}
_ROOT_CAUSES = {Cause.OUT_OF_MEMORY, Cause.DISK_FULL, Cause.HARDWARE, Cause.LOSS_SCALE_MINIMUM}
_VICTIM_CAUSES = (Cause.KILLED, Cause.NCCL, Cause.CANCELLED)


def best_explanation(known: Failure, later: Failure, *, same_file: bool) -> Failure:
    """The first error stands, unless it only shows that something else went wrong."""
    chosen = later if _says_more(known, later, same_file) else known
    final, uncaught = known.final or later.final, known.uncaught or later.uncaught
    if (chosen.final, chosen.uncaught) == (final, uncaught):
        return chosen
    return structs.replace(chosen, final=final, uncaught=uncaught)


def _says_more(known: Failure, later: Failure, same_file: bool) -> bool:
    if known.cause is later.cause:
        if known.echo and later.echo:
            return later.final and not known.final  # An exit code says more than `Killing…`.
        # An error that the job printed and got over may lie above the one that ended it.
        was_caught = same_file and later.uncaught and not (known.uncaught or known.final)
        came_first = not same_file and _is_earlier(later, known)
        return not later.echo and (known.echo or was_caught or came_first)
    if known.cause in ROUTINE:
        return False
    if known.cause is Cause.CANCELLED:
        # Whatever a cancelled job prints as it goes down is the cancel's doing.
        is_before = is_own_error(later) and not (same_file or _is_earlier(known, later))
        return is_before or (later.final and later.cause in _EXPLAINS_A_KILL)
    if later.cause is Cause.CANCELLED:
        return known.echo and (known.cause is Cause.KILLED or not known.final)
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
    return _is_earlier(later, known)


def _is_earlier(one: Failure, other: Failure) -> bool:
    return one.at is not None and other.at is not None and one.at < other.at


def split_into_deaths(failures: list[Failure]) -> list[list[Failure]]:
    """Parts one file's errors where one death is over and another begins."""
    deaths: list[list[Failure]] = [[]]
    for failure in failures:
        if any(earlier.final for earlier in deaths[-1]) and _is_another_death(deaths[-1], failure):
            deaths.append([])
        deaths[-1].append(failure)
    return deaths


def _is_another_death(death: list[Failure], failure: Failure) -> bool:
    """Once a rank has died of its own error, other nodes wait for it until they time out."""
    times = [each.at for each in death if each.at and (each.final or each.cause is Cause.NCCL)]
    if not times or failure.at is None:
        return is_own_error(failure)
    is_victim = failure.cause is Cause.NCCL and any(map(is_own_error, death))
    return failure.at - max(times) > (_NCCL_WAIT_SECONDS if is_victim else 0) + ONE_DEATH_SECONDS


def is_own_error(failure: Failure) -> bool:
    """A process raised it of its own accord, and not because others were going down."""
    return not (failure.final or failure.echo or failure.cause in _VICTIM_CAUSES)
