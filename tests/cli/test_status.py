import json
import signal

from monitor.model.alerts import Kind
from monitor.model.run import Status
from tests.support.daemon import Daemon
from tests.support.made_up import MadeUpRun
from tests.support.receiver import Receiver
from tests.support.terminal import Terminal, refusal


def test_the_table_puts_trouble_first_and_the_exit_code_follows_it(trainmon, served):
    database, _ = served()
    broken = MadeUpRun(database, "[bold]broken")
    broken.log({1: {"loss": 2.0}, 2: {"loss": 0.0}})
    broken.fire(Kind.NAN)
    fine = MadeUpRun(database, "fine", total_steps=4000, seconds_per_step=2.4)
    fine.log({1: {"loss": 2.0}, 1000: {"loss": 1.25}})
    MadeUpRun(database, "mute", status=Status.STARTING)

    done = trainmon("status")
    _, first, second, third, tally = (" ".join(row.split()) for row in done.stdout.splitlines())
    assert done.returncode == 1
    assert first.startswith("1 [bold]broken running 2 NaN")
    assert first.endswith("! just now nan")
    assert second.startswith("2 fine running 1,000/4,000 25% 2.4 s/step 2 h 1.25 ▇")
    assert third == "3 mute starting just now no steps read"
    assert tally == "3 runs: 2 running, 1 starting"

    assert trainmon("status", "f*").returncode == 0
    assert "no run matches fien" in refusal(trainmon("status", "fien"))


def test_every_daemon_here_is_asked_and_one_that_refuses_is_not_passed_over(trainmon, served):
    (one, first), (two, second) = served("one"), served("two", token="s3cret")
    MadeUpRun(one, "open")
    MadeUpRun(two, "guarded")

    partly = trainmon("status")
    assert partly.returncode == 2
    assert "open" in partly.stdout
    assert f"{second.url} needs a token" in partly.stderr

    wholly = trainmon("status", "--json", env={"TRAINMON_TOKEN": "s3cret"})
    runs = {run["name"]: run["daemon"] for run in json.loads(wholly.stdout)["runs"]}
    assert (wholly.returncode, runs) == (0, {"open": first.url, "guarded": second.url})


def test_a_real_daemon_is_found_with_the_token_of_its_file_and_missed_once_killed(
    trainmon, job, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRAINMON_STATE_DIR", str(tmp_path))
    config = tmp_path / "trainmon.toml"
    config.write_text('token = "s3cret"')
    with Daemon("watch", job("sft", [2, 1]), state=tmp_path, token="s3cret") as daemon:
        run = daemon.wait_for_run(lambda run: run["step"] == 2)
        (shown,) = json.loads(trainmon("status", "--json", "--config", config).stdout)["runs"]
        assert shown["metrics"] == run["metrics"]
        assert "refused the token" in refusal(trainmon("status", "--token", "wröng"))
    assert "no daemon is running" in refusal(trainmon("status"))


def test_a_proxy_does_not_catch_this_machine(trainmon, served):
    _, server = served()
    with Receiver() as proxy:
        variables = {"http_proxy": proxy.origin, "ALL_PROXY": proxy.origin, "no_proxy": ""}
        as_bound = server.url.replace("http://127.0.0.1", "0.0.0.0") + "/#/runs/1"
        for options in ([], ["--url", as_bound]):
            assert trainmon("status", *options, env=variables).stdout.startswith("No runs yet")
        assert proxy.requests == []


def test_a_wrong_address_is_explained(trainmon):
    with Receiver(up=False) as other:
        assert "no daemon answers" in refusal(trainmon("status", "--url", other.origin))
        other.up()
        assert "not as trainmon does" in refusal(trainmon("status", "--url", other.origin))


def test_an_unhealthy_daemon_does_not_pass_for_healthy_runs(trainmon, served):
    served(problems=lambda: ["its disk is full"])
    done = trainmon("status")
    assert done.returncode == 2
    assert "its disk is full" in done.stderr


def test_watch_waits_for_a_daemon_follows_it_and_puts_the_screen_back(served):
    with Terminal("status", "--watch", lines=12) as terminal:
        terminal.wait_for("no daemon is running")
        database, _ = served()
        runs = [MadeUpRun(database, f"sweep-{n}") for n in range(20)]
        runs[0].fire(Kind.STALL)
        terminal.wait_for("stall")
        terminal.wait_for("and 15 more")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait().process.returncode == 130
    assert "\x1b[?1049l" in terminal.output
