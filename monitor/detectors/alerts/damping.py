"""Keeps trouble that comes and goes from paging each time.

The first repeat is told at once. Later ones are held until they have outlasted the earlier
episodes or are more severe, and dropped if they pass first. Time is counted in readings.
"""

from msgspec import Struct, structs

from monitor.detectors.base import Finding, Resolution
from monitor.model.alerts import Severity

_FREE_EPISODES = 2
_OUTLAST = 2
# After this many quiet readings, or this many episodes' lengths if that is more, all is forgiven.
_MEMORY_READINGS = 500
_MEMORY_EPISODES = 10


class _Episodes(Struct, omit_defaults=True):
    count: int = 0
    longest: int = 0
    critical: bool = False
    began: int | None = None
    ended: int = 0
    held: Finding | None = None

    @property
    def due(self) -> int:
        """The held finding is told once more readings than this have come."""
        return (self.began or 0) + _OUTLAST * self.longest


class Damper(Struct):
    readings: int = 0
    kinds: dict[str, _Episodes] = {}
    """The keys are kinds, followed by the subject where there is one."""

    def admit(self, verdict: Finding | Resolution) -> Finding | Resolution | None:
        key = verdict.kind.value if verdict.subject is None else f"{verdict.kind} {verdict.subject}"
        past = self.kinds.setdefault(key, _Episodes())
        if isinstance(verdict, Resolution):
            if past.began is not None:
                past.longest = max(past.longest, self.readings - past.began)
                past.began, past.ended, past.held = None, self.readings, None
            return verdict
        told = past.began is not None and past.held is None
        if past.began is None:
            if self.readings - past.ended > max(_MEMORY_READINGS, _MEMORY_EPISODES * past.longest):
                past = self.kinds[key] = _Episodes()
            past.count += 1
            past.began = self.readings
        verdict = structs.replace(verdict, repeat=past.count > 1)
        worse = verdict.severity is Severity.CRITICAL and not past.critical
        past.critical |= worse
        past.held = None if told or worse or past.count <= _FREE_EPISODES else verdict
        return None if past.held else verdict

    def release(self, *, everything: bool = False) -> list[Finding]:
        """The held findings that have lasted long enough."""
        if not self.kinds:
            return []
        released = []
        for past in sorted(self.kinds.values(), key=lambda past: past.due):
            if past.held and (everything or self.readings > past.due):
                released.append(past.held)
                past.held = None
        return released
