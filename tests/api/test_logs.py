"""Any part of a run's log, from a real daemon, by API and by `trainmon logs`."""

import gzip

import pytest

from tests.support.daemon import Daemon, trainmon

SECRET = "hf_" + "a1B2" * 9


def steps(first, last, loss=2.0):
    return "".join(f"step {n} | loss {loss} | lr 0.001\n" for n in range(first, last + 1))


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    bars = "".join(f"\rSaving: {n}%|##  | {n}/100 [00:01<00:01, 9.0it/s]" for n in range(100))
    chatter = f"\x1b[33mWarning\x1b[0m: token {SECRET} 上限\n{bars}\n{'wide ' * 30_000}\n"
    text = steps(1, 3000) + chatter + steps(3001, 6000)
    again = steps(1, 60) + "Resuming from checkpoint-40\n" + steps(41, 70, loss=1.9)
    for name, data in {
        "plain/train.log": text.encode(),
        "zipped/train.log.gz": gzip.compress(text.encode()),
        "windows/train.log": text.replace("\n", "\r\n").encode("utf-16"),
        "again/train.log": again.encode(),
        "rotated/train.log": steps(1, 50).encode(),
        "gone/train.log": steps(1, 50).encode(),
    }.items():
        (folder / name).parent.mkdir()
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def daemon(jobs, tmp_path_factory):
    with Daemon("watch", jobs, state=tmp_path_factory.mktemp("state")) as running:
        yield running


def route(daemon, name, step=6000):
    run = daemon.wait_for_run(lambda run: (run["name"], run["step"]) == (name, step))
    return f"/api/v1/runs/{run['id']}/logs"


def marked(page):
    return page["lines"][page["offsets"].index(page["marked"])]


@pytest.mark.parametrize("name", ["plain", "zipped", "windows"])
def test_the_lines_around_a_step_are_as_a_terminal_showed_them(daemon, name):
    [page] = daemon.get(route(daemon, name), step=3000, limit=9)["logs"]

    assert (page["step"], marked(page)) == (3000, "step 3000 | loss 2.0 | lr 0.001")
    assert page["lines"][5:] == [
        "Warning: token *** 上限",
        "Saving: 99%|##  | 99/100 [00:01<00:01, 9.0it/s]",
        "wide " * 400,
        "step 3001 | loss 2.0 | lr 0.001",
    ]


@pytest.mark.parametrize(("side", "start"), [("after", 0), ("before", 2**53)])
def test_paging_either_way_gives_each_line_once(daemon, side, start):
    logs, pages = route(daemon, "plain"), []
    while start is not None:
        [page] = daemon.get(logs, limit=700, **{side: start})["logs"]
        pages.append("".join(f"{line}\n" for line in page["lines"] if line.startswith("step")))
        start = page[side]
    assert "".join(pages if side == "after" else reversed(pages)) == steps(1, 6000)


def test_neither_a_search_nor_an_offset_in_mid_line_gives_a_secret_away(daemon):
    logs = route(daemon, "plain")
    [found] = daemon.get(logs, search="warning: TOKEN")["logs"]
    assert found["lines"] == ["Warning: token *** 上限"]

    assert daemon.get(logs, search=SECRET[:8])["logs"][0]["lines"] == []
    for offset in range(found["offsets"][0], found["offsets"][0] + 40, 3):
        for place in ("around", "before", "after"):
            assert "a1B2" not in str(daemon.get(logs, limit=3, **{place: offset}))


def test_a_step_that_was_taken_twice_is_the_newest_attempts_unless_told(daemon):
    logs = route(daemon, "again", step=70)

    assert "step 50 | loss 1.9" in marked(daemon.get(logs, step=50)["logs"][0])
    assert "step 50 | loss 2.0" in marked(daemon.get(logs, step=50, attempt=1)["logs"][0])
    assert daemon.get(logs, step=10**9)["logs"][0]["step"] == 70


def test_a_log_that_is_gone_leaves_its_last_lines_and_says_why(daemon, jobs):
    logs = route(daemon, "gone", step=50)
    (jobs / "gone/train.log").unlink()

    [page] = daemon.get(logs, step=5)["logs"]
    assert page["lines"][-1].startswith("step 50 ")
    assert "No such file" in page["problem"]


def test_a_step_that_was_rotated_away_is_not_mistaken_for_another(daemon, jobs):
    route(daemon, "rotated", step=50)
    (jobs / "rotated/train.log").rename(jobs / "rotated/train.log.1")
    (jobs / "rotated/train.log").write_text(steps(51, 99))
    logs = route(daemon, "rotated", step=99)

    assert marked(daemon.get(logs, step=60)["logs"][0]).startswith("step 60 ")
    assert "Step 10 was not found" in daemon.get(logs, step=10)["logs"][0]["problem"]


def test_the_command_prints_the_lines_around_a_step(daemon):
    route(daemon, "again", step=70)

    done = trainmon("logs", "again", "--step", 41, "-n", 3, "--url", daemon.url)

    assert (done.returncode, done.stdout.splitlines()) == (
        0,
        [
            "  Resuming from checkpoint-40",
            "> step 41 | loss 1.9 | lr 0.001",
            "  step 42 | loss 1.9 | lr 0.001",
        ],
    )
