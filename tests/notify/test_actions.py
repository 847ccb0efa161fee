import json
import sys

import psutil
import pytest

from monitor.model.files import FileKind
from monitor.store.alerts import actions
from tests.notify.scene import hook
from tests.store.making import PLACE, tell
from tests.support.daemon import eventually

SHOW = (
    "import json, os, sys; "
    "seen = dict(item for item in os.environ.items() if item[0].startswith('TRAINMON_ALERT')); "
    "print(json.dumps([sys.argv[1:], seen, json.load(sys.stdin)]))"
)


def action(*command, name="act", **more):
    return {"name": name, "command": command, **more}


def python(code, *arguments, **more):
    return action(sys.executable, "-c", code, *arguments, **more)


def done(scene):
    scene.drain()
    return [each for alert in scene.alerts() for each in alert["actions"]]


def with_logs(scene, run, *names):
    with scene.writer() as writer:
        for name in names:
            source = writer.add_source(PLACE, f"/jobs/sft/{name}", f"sft/{name}", FileKind.LOG)
            source.run_id = run.id
            writer.save_source(source)
    return run


def test_a_command_is_told_of_the_alert_in_three_ways(either):
    shown = python(SHOW, "{job_id}", "--name={run}", "{pid}", "{checkpoint}")
    either.notify(action=[shown], hooks={"job_pid": lambda: 77})
    run = either.run("a b; $(c) {step}", last_good_checkpoint="checkpoint-20")
    with_logs(either, run, "slurm-999.out", "slurm-7001_3.out", "train-88888.out").fire(step=30)
    [result] = done(either)
    arguments, variables, given = json.loads(result["output"])
    assert (result["name"], result["state"], result["exit_code"]) == ("act", "succeeded", 0)
    assert arguments == ["7001_3", "--name=a b; $(c) {step}", "77", "checkpoint-20"]
    assert variables["TRAINMON_ALERT_KIND"] == "nan"
    assert variables["TRAINMON_ALERT_STEP"] == "30"
    assert variables["TRAINMON_ALERT_FOLDER"] == "/jobs/sft"
    assert given["data"]["alert"]["summary"] == variables["TRAINMON_ALERT_SUMMARY"]


def test_an_action_that_was_due_when_the_daemon_died_runs_once(either):
    run = either.run()
    run.fire(kind="stall")
    either.notify(action=[action("true")], start=False)
    run.fire(kind="nan")
    run.fire(kind="crash", history=True)
    run.resolve(run.fire(kind="divergence"))
    either.silence(kind="disk_low")
    run.fire(kind="disk_low")
    either.run("launched again by hand", attempt=2).fire(kind="crash", attempt=1)
    for _ in range(2):
        either.notify(action=[action("true"), action("true", name="added since")])
        either.drain()
    acted = [
        (alert["kind"], each["name"]) for alert in either.alerts() for each in alert["actions"]
    ]
    assert acted == [("nan", "act")]


def test_an_action_waits_until_its_run_has_been_taken_over(either):
    ours, asked = set(), []

    def follows(run_id):
        asked.append(run_id in ours)
        return asked[-1]

    either.notify(action=[action("true")], hooks={"follows": follows})
    (run := either.run()).fire()
    eventually(lambda: asked)
    ours.add(run.id)
    assert eventually(lambda: either.alerts()[0]["actions"])[0]["name"] == "act"


@pytest.mark.parametrize(
    ("name", "command", "why"),
    [
        ("--all", ["echo", "{run}"], "option"),
        ("x; echo y", ["sh", "-c", "echo {run}"], "plain word"),
        ("sft", ["echo", "{job_id}"], "not known"),
    ],
)
def test_a_command_is_refused_rather_than_run_with_a_doubtful_value(scene, name, command, why):
    scene.notify(action=[action(*command)])
    scene.run(name).fire()
    [result] = done(scene)
    assert result["state"] == "refused"
    assert why in result["output"]


def test_it_runs_once_an_incident_among_notifiers_and_restarts(either, tmp_path):
    count = python("import sys; open(sys.argv[1], 'a').write('x')", str(tmp_path / "count"))
    either.notify(action=[count])
    either.notify(action=[count], elsewhere=True)
    run = either.run()
    first = run.fire()
    either.drain()
    either.notify(action=[count])
    run.fire("crash", incident=first)
    run.fire("stall")
    assert len(done(either)) == 2
    assert (tmp_path / "count").read_text() == "xx"


def test_nothing_is_done_for_history_warnings_silences_or_other_peoples_runs(scene):
    earlier, found, warned, muted, theirs, ours = (scene.run(name) for name in "abcdef")
    earlier.fire()
    scene.silence(run="d")
    scene.notify(action=[action("echo", "{run}")], hooks={"follows": lambda id: id != theirs.id})
    found.fire(history=True)
    with scene.writer() as writer:
        writer.announce_firing(found.id)
    warned.fire("slowdown", "warning")
    for run in (muted, theirs, ours):
        run.fire()
    assert [result["output"] for result in done(scene)] == ["f\n"]


def test_trouble_that_has_passed_is_not_acted_on(scene):
    notifier = scene.notify(action=[action("echo", "{kind}", kinds=["slowdown"])], start=False)
    run = scene.run()
    run.resolve(run.fire("slowdown", "warning"))
    run.fire("slowdown", "warning")
    notifier.start()
    scene.drain()
    assert [len(alert["actions"]) for alert in scene.alerts()] == [0, 1]


def test_a_command_past_its_time_is_killed(scene):
    scene.notify(action=[action("sleep", "600", timeout=0.1)])
    scene.run().fire()
    [result] = done(scene)
    assert (result["state"], result["exit_code"]) == ("timed_out", None)


def test_output_is_bounded_and_masked_and_a_failure_stops_no_later_action(scene, receiver):
    noisy = f"print('{receiver.url} password=hunter2', 'x' * 10**6, 'end'); exit(3)"
    missing = action("/no/such/program", name="missing")
    scene.notify(hook(receiver), action=[missing, python(noisy)])
    scene.run().fire()
    first, second = done(scene)
    assert first["output"] == "cannot run /no/such/program: No such file or directory"
    assert (second["state"], second["exit_code"]) == ("failed", 3)
    assert second["output"].startswith("*** password=*** xxx")
    assert second["output"].endswith("x end\n")
    assert len(second["output"]) < 17_000


def test_a_dry_run_only_says_what_it_would_do(scene, tmp_path):
    stops = []
    dry = action("touch", f"{tmp_path}/{{kind}}", stop_job=True, dry_run=True)
    scene.notify(action=[dry], hooks={"stop_job": lambda: stops.append(1)})
    scene.run().fire()
    [result] = done(scene)
    assert result["state"] == "dry_run"
    assert result["output"] == f"would run touch {tmp_path}/nan, then stop the job"
    assert not stops
    assert not (tmp_path / "nan").exists()


@pytest.mark.parametrize("has_job", [True, False])
def test_the_job_is_stopped_where_there_is_one(scene, has_job):
    stops = []
    hooks = {"stop_job": lambda: stops.append(1)} if has_job else {}
    scene.notify(action=[action(stop_job=True)], hooks=hooks)
    scene.run().fire()
    assert done(scene)[0]["state"] == ("succeeded" if has_job else "refused")
    assert len(stops) == has_job


@pytest.mark.parametrize(("has_job", "output"), [(True, "4242\n"), (False, "is not known")])
def test_our_own_slurm_job_counts_only_if_we_started_the_run(scene, monkeypatch, has_job, output):
    monkeypatch.setenv("SLURM_JOB_ID", "4242")
    hooks = {"stop_job": lambda: None} if has_job else {}
    scene.notify(action=[action("echo", "{job_id}")], hooks=hooks)
    scene.run().fire()
    assert output in done(scene)[0]["output"]


def test_stopping_kills_a_command_with_its_children_and_says_so(scene, tmp_path):
    scene.notify(action=[action("sh", "-c", f"sleep 600 & echo $!; : > {tmp_path}/began; wait")])
    scene.run().fire()
    eventually((tmp_path / "began").exists)
    scene.stop()
    eventually(lambda: done(scene)[0]["state"] == "interrupted")

    def is_gone():
        try:
            return psutil.Process(int(done(scene)[0]["output"])).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(is_gone)


def test_a_claim_left_by_a_killed_daemon_reads_as_interrupted(scene):
    scene.run().fire()
    assert tell(scene.database, actions.claim, "act", scene.alerts()[0], 100.0, 160.0)
    assert done(scene)[0]["state"] == "interrupted"
