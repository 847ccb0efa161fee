"""What a message says of a scheduler's job."""

import pytest

from monitor.model.events import Cause
from monitor.model.jobs import JobFacts
from tests.notify.scene import hook
from tests.support.timeline import Timeline


@pytest.mark.parametrize(
    ("cause", "title"),
    [(Cause.TIME_LIMIT, "time limit"), (Cause.PREEMPTED, "preempted"), (Cause.KILLED, "crash")],
)
def test_a_message_names_the_job_and_calls_only_a_crash_a_crash(scene, receiver, cause, title):
    timeline = Timeline()
    timeline.fail(cause, final=True)
    timeline.conclude()
    scene.notify(hook(receiver, type="slack"))
    run = scene.run(job=JobFacts("7001_3", nodes="gpu[01-04]"))
    run.fire(kind="crash", summary=timeline.detectors.alerts[0].summary)
    text = receiver.wait_for(1)[0].body.decode()
    assert f"sft: {title}" in text
    assert "7001_3 on gpu[01-04]" in text
