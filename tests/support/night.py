"""A night on a small cluster, made up for the tests of the report."""

import time

from monitor.model.alerts import Culprit, Kind
from monitor.model.events import Cause
from monitor.model.run import Status
from monitor.model.timeline import Span, Timeline
from tests.support.made_up import MadeUpRun

HOUR = 3600


def a_night(database):
    """In the last 12 hours: 18 h of kept steps, 2 h stalled, 3 h lost and 1 h of waiting."""
    now = time.time()

    def run(name, *spans, ended=0, restarts=(), **summary):
        restarts = tuple(now - hours * HOUR for hours in restarts)
        timeline = Timeline(spans, now - ended * HOUR, 8, restarts)
        summary |= {"timeline": timeline, "moved_at": timeline.until}
        return MadeUpRun(database, name, total_steps=9000, **summary)

    def wasted(part, hours):
        return Span(**{part: hours * HOUR}, gpu_seconds_lost=8 * hours * HOUR)

    run("last-week", Span(steps=HOUR), ended=170, status=Status.FINISHED, step=9000)
    run("sft-7b", Span(steps=30 * HOUR), ended=8, status=Status.FINISHED, step=9000)
    spans = (wasted("stalls", 50), Span(steps=14 * HOUR), wasted("stalls", 2), Span(waiting=HOUR))
    pretrain = run("pretrain", *spans, Span(steps=3 * HOUR), restarts=(60, 3), attempt=3, step=7100)
    for kind in (Kind.STALL, Kind.CRASH):
        pretrain.fire(
            kind, attempt=2, culprit=Culprit(5, "gpu-17", "Its process was stuck in I/O.")
        )
        pretrain.resolve(kind)
    failed = {"status": Status.FAILED, "cause": Cause.HARDWARE, "step": 4200}
    dpo = run("<b>dpo</b>", Span(steps=5 * HOUR), wasted("lost", 3), ended=1, **failed)
    blame = Culprit(1, "gpu-17", "Its GPU reported an ECC error.")
    dpo.fire(
        Kind.CRASH, summary="The job crashed at step 4200.", advice="Resume it.", culprit=blame
    )
    return dpo
