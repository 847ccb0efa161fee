"""The last good checkpoint is linked when a NaN comes, with no settings."""

import shutil

import pytest

from tests.support.checkpoints import save, trainer_files
from tests.support.daemon import Daemon, eventually
from tests.support.receiver import Receiver


class Job:
    """Saves every 10 steps, and keeps two checkpoints."""

    def __init__(self, folder):
        self.folder, self.kept = folder, folder / "_trainmon-kept"
        folder.mkdir()

    def train(self, steps, loss=None):
        for step in steps:
            with (self.folder / "train.log").open("a") as log:
                print(f"step {step}/900 loss {loss or 3 - step / 100}", file=log)
            if step % 10 == 0:
                files = trainer_files(step)
                files["trainer_state.json"] = b'{"global_step": %d, "log_history": []}' % step
                save(self.folder / f"checkpoint-{step}", files)
                shutil.rmtree(self.folder / f"checkpoint-{step - 20}", ignore_errors=True)


def has(name, status):
    return lambda run: any((c["name"], c["status"]) == (name, status) for c in run["checkpoints"])


@pytest.fixture
def spoil(tmp_path):
    """Lets a watched job train and then turn NaN. Returns it, the daemon and the advice sent."""
    job, receiver = Job(tmp_path / "sft"), Receiver()

    def spoil(before=lambda job: None, **env):
        arguments = ["watch", job.folder, "--webhook", receiver.url]
        daemons.append(daemon := Daemon(*arguments, state=tmp_path / "state", env=env).start())
        job.train(range(1, 21))
        daemon.wait_for_run(has("checkpoint-20", "whole"))
        job.train(range(21, 33))
        daemon.wait_for_run(has("checkpoint-30", "whole"))
        daemon.wait_for_run(has("checkpoint-10", "deleted"))
        assert not job.kept.exists()
        before(job)
        job.train(range(33, 39), "nan")
        return job, daemon, eventually(lambda: receiver.requests)[0].json["data"]["alert"]["advice"]

    daemons = []
    with receiver:
        yield spoil
    for daemon in daemons:
        daemon.kill()


def test_the_alert_names_a_copy_that_outlives_the_rotation_until_there_is_a_better_one(spoil):
    job, daemon, advice = spoil()
    assert advice.endswith(f"is checkpoint-30, kept at {job.kept}/checkpoint-30.")
    job.train(range(39, 61), "nan")
    run = daemon.wait_for_run(has("checkpoint-30", "deleted"))
    assert run["last_good_checkpoint"] == "checkpoint-30"
    assert [path.parent.name for path in job.kept.glob("*/model.safetensors")] == ["checkpoint-30"]

    with (job.folder / "train.log").open("a") as log:
        print(f"Resuming from checkpoint {job.kept}/checkpoint-30", file=log)
    job.train(range(31, 73))
    eventually(lambda: not job.kept.exists())


def test_where_it_cannot_link_the_alert_says_when_the_trainer_deletes_it(spoil):
    _, daemon, advice = spoil(lambda job: job.kept.write_text("in the way"))
    assert advice.endswith("checkpoint-30. Copy it now: the trainer will delete it at step 50.")
    assert [note["code"] for note in daemon.runs()[0]["notes"]] == ["checkpoint_not_kept"]


def test_switched_off_it_writes_nothing(spoil):
    job, _, advice = spoil(TRAINMON_KEEP_CHECKPOINTS__ENABLED="false")
    assert advice.endswith("at step 50.")
    assert not job.kept.exists()
