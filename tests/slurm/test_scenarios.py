"""Jobs on a real SLURM. All scenarios run side by side on one cluster, each as a subtest.

Two daemons see every job. One is given the folder and runs on the job's node. The other follows
the queue from a process namespace of its own, so it sees no job's processes, as on a login node.
Set SCENARIOS to a regular expression to run only those whose names match it.
"""

import os
import pwd
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from tests.slurm.scene import LOG_NAMES, POLL_SECONDS, TRAIN, Scene, Watcher
from tests.support.daemon import COMMAND, Daemon
from tests.support.receiver import Receiver, Reply
from tests.support.slurm import Cluster

DEPLOY = Path(__file__).parents[2] / "deploy"
SETTINGS = f"""
[slurm]
poll_seconds = {POLL_SECONDS}
users = ["root", "nobody"]

[notify]
group_wait = 0

[detectors.runs."*silent*".stall]
after = 6
"""
RESUBMIT = f"""
[[notify.action]]
name = "resubmit"
runs = ["*resubmits*"]
kinds = ["crash", "stall", "nan", "divergence"]
command = ["{DEPLOY}/resubmit.sh", "3"]
"""
SCENARIOS = []


def scenario(*log_names):
    def register(function):
        SCENARIOS.extend((function, names) for names in log_names or LOG_NAMES)

    return register


def has_no_alert(run):
    return not run["alerts"]


@scenario()
def a_job_is_known(scene):
    job = scene.start(TRAIN, "--time=60")
    for run in scene.expect():
        facts = dict(run["job"])
        ends_at = datetime.fromisoformat(facts.pop("ends_at")).timestamp()
        assert 3400 < ends_at - time.time() <= 3600
        assert facts == {"id": job, "name": scene.folder.name, "nodes": "first", "gpus": None}


@scenario()
def a_typo_is_told_with_its_line(scene):
    job = scene.submit("pyhton train.py")
    for alert, run in scene.expect_one_page():
        assert "pyhton: command not found" in alert["summary"]
        assert run["job"]["id"] == job


@scenario("custom")
def a_failure_in_unknown_words_is_told_with_the_last_line(scene):
    scene.submit("echo loading modules; echo 'no such venv' >&2; exit 1")
    assert all("no such venv" in alert["summary"] for alert, _ in scene.expect_one_page())


@scenario()
def a_job_that_dies_without_a_word_is_told(scene):
    scene.submit("exit 3")
    assert all("exit code 3" in alert["summary"] for alert, _ in scene.expect_one_page())


@scenario("default")
def a_job_that_cannot_write_its_log_is_told(scene):
    scene.watchers = scene.watchers[1:]
    scene.submit(TRAIN, "--output=missing/%j.out")
    assert all("missing/" in alert["summary"] for alert, _ in scene.expect_one_page())


@scenario("custom")
def an_output_folder_that_only_the_script_names_is_followed(scene):
    trainer = f'{TRAIN} --output_dir "$OUT" --pause 600 | grep --line-buffered ^step'
    (scene.folder / "logs").mkdir()
    scene.start(f"OUT=out-$SLURM_JOB_ID\n{trainer}", "--output=logs/%j.out", "--error=logs/%j.out")
    scene.expect(last_good_checkpoint="ckpt_000020.pt")


@scenario()
def a_kill_is_a_crash_and_no_stall(scene):
    scene.submit(f"{TRAIN} --fault kill")
    assert all(run["cause"] == "killed" for _, run in scene.expect_one_page())


@scenario()
def each_task_of_an_array_has_its_own_fate(scene):
    steps = "echo step 1/1 loss 2.$SLURM_ARRAY_TASK_ID"
    job = scene.submit(f"{steps}; exit $((SLURM_ARRAY_TASK_ID - 1))", "--array=1-2")
    fates = {f"{job}_1": "finished", f"{job}_2": "failed"}
    scene.expect(lambda run: run["job"] and fates[run["job"]["id"]] == run["state"], count=2)
    scene.expect_one_page()


@scenario("custom")
def a_heterogeneous_job_is_one_job(scene):
    script = f"#SBATCH --ntasks=1\n#SBATCH hetjob\n#SBATCH --partition=other\n{TRAIN} --fault kill"
    job = scene.submit(script)
    for _, run in scene.expect_one_page():
        assert (run["job"]["id"], run["job"]["nodes"]) == (job, "first,second")


@scenario("default")
def a_log_that_the_script_redirects_is_known_on_its_node(scene):
    scene.watchers = scene.watchers[:1]
    job = scene.start(f"{TRAIN} > train.log 2>&1", "--output=/dev/null")
    scene.cluster.call("scancel", job)
    scene.expect(has_no_alert, state="cancelled")


@scenario("default")
def a_log_of_another_cluster_does_not_take_the_fate_of_a_job_here(scene):
    scene.watchers = scene.watchers[:1]
    job = scene.submit("exit 1", f"--chdir={scene.cluster.folder}", "--job-name=other")
    scene.await_state(job, "FAILED")
    for step in range(1, 9):
        with (scene.folder / f"slurm-{job}.out").open("a") as log:
            print(f"step {step}/100 loss 2.{9 - step}", file=log)
        scene.expect(has_no_alert, step=step, state="running", job=None)


@scenario()
def the_owners_cancel_pages_nobody(scene):
    scene.cluster.call("scancel", scene.start(f"srun {TRAIN}"))
    scene.await_state(scene.expect(state="cancelled")[0]["job"]["id"], "CANCELLED")
    scene.let_daemons_ask()
    scene.expect(has_no_alert, state="cancelled")


@scenario()
def an_administrators_cancel_is_told(scene):
    steps = "for n in {1..20}; do echo step $n/100 loss 2.$((99 - n)); done; sleep 600"
    scene.cluster.call("scancel", scene.start(steps, f"--uid={pwd.getpwnam('nobody').pw_uid}"))
    for alert, run in scene.expect_one_page():
        assert run["cause"] == "killed"
        assert "not by its owner" in str(alert["evidence"])


@scenario()
def a_requeue_is_a_restart(scene):
    job = scene.start()
    scene.scontrol("requeue", job)
    scene.expect(has_no_alert, state="starting")
    assert scene.restarts() == [1, 1]
    scene.await_state(job, "PENDING")
    scene.scontrol("update", f"job={job}", "StartTime=now")
    scene.expect(has_no_alert, state="running", attempt=2)
    assert scene.restarts() == [1, 1]


@scenario()
def a_time_limit_with_a_successor_is_a_restart(scene):
    first = scene.start(TRAIN, "--time=10")
    second = scene.submit(TRAIN, f"--dependency=afterany:{first}")
    scene.let_daemons_ask()
    scene.run_out_of_time(first)
    scene.expect(lambda run: run["job"] and run["job"]["id"] == second, attempt=2, state="running")
    scene.expect(has_no_alert)
    assert scene.restarts() == [1, 1]


@scenario()
def a_time_limit_with_nothing_to_follow_is_told(scene):
    job = scene.start(TRAIN, "--time=10")
    scene.submit("true", f"--dependency=afterok:{job}")
    scene.submit(
        "true", f"--dependency=afterany:{job}", "--job-name=tidy", "-o/dev/null", wrap=True
    )
    scene.run_out_of_time(job)
    for alert, run in scene.expect_one_page():
        assert (run["cause"], "time limit" in alert["summary"]) == ("time_limit", True)


@scenario("custom")
def a_successor_that_is_withdrawn_leaves_the_time_limit_to_be_told(scene):
    first = scene.start(TRAIN, "--time=10")
    second = scene.submit(TRAIN, f"--dependency=afterany:{first}", "--begin=now+3600")
    scene.let_daemons_ask()
    scene.run_out_of_time(first)
    scene.expect(has_no_alert, state="starting")
    scene.cluster.call("scancel", second)
    assert all(run["cause"] == "time_limit" for _, run in scene.expect_one_page())


@scenario("custom")
def a_crash_with_a_successor_is_told_but_needs_no_resume(scene):
    first = scene.start(f"{TRAIN} --fault kill --cue go")
    second = scene.submit(TRAIN, f"--dependency=afterany:{first}", "--begin=now+3600")
    scene.let_daemons_ask()
    (scene.folder / "go").touch()
    for alert, _ in scene.expect_one_page():
        assert f"Job {second} is queued" in alert["advice"]
    assert scene.restarts() == [1, 1]


@scenario("custom")
def a_preemption_with_nothing_to_follow_is_told(scene):
    scene.start(TRAIN, "--partition=spare", "--cpus-per-task=210")
    scene.submit("true", "--cpus-per-task=210", "--output=/dev/null", "--job-name=urgent")
    assert all(run["cause"] == "preempted" for _, run in scene.expect_one_page())


@scenario()
def a_save_on_a_signal_is_no_finish(scene):
    job = scene.start(f"exec {TRAIN} --on-signal save --quick-steps 25 --pause 600")
    scene.expect(step=25)
    scene.cluster.call("scancel", "--batch", "--signal=USR1", job)
    scene.expect(has_no_alert, state="unfinished", last_good_checkpoint="ckpt_000027.pt")


@scenario()
def a_silent_job_that_is_suspended_has_not_stalled(scene):
    job = scene.start(f"{TRAIN} --pause 1")
    scene.scontrol("suspend", job)
    scene.await_state(job, "SUSPENDED")
    time.sleep(12)  # Nothing is to happen, for twice as long as a stall would take.
    step = scene.expect(has_no_alert)[0]["step"]
    scene.scontrol("resume", job)
    scene.expect(lambda run: run["step"] > step and has_no_alert(run))


@scenario("custom")
def a_silent_job_that_is_running_has_stalled(scene):
    scene.submit(f"{TRAIN} --fault hang")
    scene.expect_one_page("stall")


def told_by_run_alone(scene, state, cause):
    scene.expect(state=state, cause=cause)
    scene.let_daemons_ask()
    assert [scene.pages(watcher.receiver) for watcher in scene.watchers] == [[], []]
    return [(alert["kind"], run["cause"]) for alert, run in scene.pages(scene.own_receiver)]


@scenario("default")
def under_run_a_time_limit_is_told_once(scene):
    scene.run_out_of_time(scene.start(f"{scene.under_run()} {TRAIN}", "--time=10"))
    assert told_by_run_alone(scene, "failed", "time_limit") == [("crash", "time_limit")]


@scenario("custom")
def under_run_a_job_that_outstays_its_time_limit_is_told_before_the_sigkill(scene):
    script = f"{scene.under_run()} {TRAIN} --on-signal ignore"
    scene.run_out_of_time(scene.start(script, "--time=10"))
    assert told_by_run_alone(scene, "failed", "time_limit") == [("crash", "time_limit")]


@scenario("custom")
def under_run_the_owners_cancel_pages_nobody(scene):
    job = scene.start(f"{scene.under_run()} srun {TRAIN}")
    scene.cluster.call("scancel", job)
    scene.await_state(job, "CANCELLED")
    assert told_by_run_alone(scene, "cancelled", None) == []


@scenario("custom")
def under_run_a_later_command_of_the_script_is_left_to_the_watch(scene):
    scene.submit(f"({scene.under_run()} {TRAIN} --steps 20); sleep 5; pyhton evaluate.py")
    scene.expect_one_page()
    assert scene.pages(scene.own_receiver) == []


@scenario("default")
def under_run_on_an_offline_node_the_watch_takes_over(scene):
    with Receiver() as refusing:
        refusing.answer(*[Reply(503)] * 99)
        scene.submit(f"{scene.under_run(webhook=refusing.url)} {TRAIN} --fault nan")
        scene.expect_one_page("nan")


@scenario("custom")
def under_run_a_hung_step_is_restarted_within_the_job(scene):
    options = (
        "--restart=1",
        "--stall-after=4",
        "--grace=0",
        "--resume-with=--resume {checkpoint_path}",
    )
    # The settings of a login node's daemon must not make this monitor follow the other jobs.
    shared = "export TRAINMON_SLURM__FOLLOW=true"
    trainer = f"{TRAIN} --output_dir out --steps 40 --fault hang --on-signal ignore"
    job = scene.submit(f"{shared}; {scene.under_run(*options)} srun {trainer}")
    scene.await_state(job, "COMPLETED")
    _, alive, checkpoint = (scene.folder / "launches").read_text().splitlines()[1].split()
    assert (alive, checkpoint) == ("0", f"{scene.folder}/out/ckpt_000020.pt")
    assert told_by_run_alone(scene, "finished", None) == [("stall", None)]


@scenario("custom")
def the_recipe_resubmits_a_job_from_its_last_good_checkpoint(scene):
    resume = '${TRAINMON_CHECKPOINT:+--resume "$TRAINMON_CHECKPOINT"}'
    first = scene.submit(
        f"#SBATCH --output=%x-%j.out\n{TRAIN} --steps 60 --quick-steps 40 --fault-step 45 "
        f"--pause 1 --fault nan --cue go {resume}"
    )
    scene.expect(lambda run: [each for each in run["checkpoints"] if each["path"]][3:])
    (scene.folder / "go").touch()
    for run in scene.expect(state="finished", attempt=2):
        assert [(alert["kind"], alert["state"]) for alert in run["alerts"]] == [("nan", "resolved")]
    assert scene.cluster.state_of(first) == "CANCELLED"
    second = scene.expect(lambda run: run["job"])[0]["job"]["id"]
    assert scene.cluster.call("squeue", "-h", "-tall", "-o%k", "-j", second) == "resubmission 1"
    assert (scene.folder / "launches").read_text().endswith("/ckpt_000040.pt\n")


@scenario("custom")
def a_job_that_dies_while_the_daemon_is_down_is_told(scene):
    with Receiver() as receiver:
        words = ("watch", "--slurm", "--webhook", receiver.url)
        # It follows a user of its own, so that it need not read the logs of every scenario.
        env = scene.cluster.variables | {"TRAINMON_SLURM__USERS": '["daemon"]'}
        env["TRAINMON_SLURM__POLL_SECONDS"] = str(POLL_SECONDS)
        with Daemon(*words, state=scene.cluster.folder / "other-state", env=env) as daemon:
            scene.watchers = [Watcher(daemon, receiver)]
            steps = "for n in {1..20}; do echo step $n/100 loss 2.$((99 - n)); done"
            end = "until [ -e go ]; do sleep 1; done; echo Killed; exit 137"
            job = scene.start(f"{steps}; {end}", "--uid=daemon")
            daemon.stop()
            (scene.folder / "go").touch()
            scene.await_state(job, "FAILED")
            daemon.start()
            scene.expect_one_page()


def test_jobs_on_a_real_slurm(subtests):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        (jobs := cluster.folder / "jobs").mkdir()

        def watcher(name, what, text, command):
            (settings := cluster.folder / f"{name}.toml").write_text(text)
            receiver = stack.enter_context(Receiver())
            words = ("watch", "--config", settings, "--webhook", receiver.url, what)
            state, env = cluster.folder / "state", cluster.variables
            daemon = stack.enter_context(Daemon(*words, state=state, env=env, command=command))
            return Watcher(daemon, receiver)

        apart = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", *COMMAND]
        watchers = [
            watcher("node", jobs, SETTINGS, COMMAND),
            watcher("login", "--slurm", SETTINGS + RESUBMIT, apart),
        ]
        own_receiver = stack.enter_context(Receiver())

        def play(function, log_names):
            folder = jobs / f"{function.__name__}.{log_names}"
            with Scene(cluster, folder, watchers, log_names, own_receiver) as scene:
                function(scene)

        pattern = os.environ.get("SCENARIOS", "")
        chosen = [each for each in SCENARIOS if re.search(pattern, each[0].__name__)]
        with ThreadPoolExecutor(len(chosen)) as pool:
            outcomes = {each: pool.submit(play, *each) for each in chosen}
        for (function, log_names), outcome in outcomes.items():
            with subtests.test(f"{function.__name__}, {log_names} log names"):
                outcome.result()
        assert all("internal error" not in each.daemon.stderr for each in watchers)
