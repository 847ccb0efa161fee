"""With `--slurm`, the paths of ended jobs are let go, and nothing is lost by it."""

import pytest

from monitor.daemon.job_files import PRUNE_SECONDS
from monitor.pipeline import collector, ended_runs
from monitor.sources.jobs.slurm import SlurmJob
from tests.support import checkpoints
from tests.support.logs import trainer_log
from tests.support.stage import Stage

JOBS = [f"job{number}" for number in range(6)]


class Cluster(Stage):
    """Its jobs write outside the watched folder, so only the queue leads to their files."""

    def log_of(self, job):
        return str(self.folder.parent / job / "train.log")

    def list_jobs(self, *jobs):
        watcher = self._loop._jobs
        watcher.follows_queue = True
        watcher.scheduled.jobs = [
            SlurmJob(number=job, id=job, name=job, state="RUNNING", outputs=(self.log_of(job),))
            for job in jobs
        ]
        return self.wait(0).wait(0)

    def pass_days(self, days, listing=()):
        for _ in range(days):
            self.list_jobs(*listing).wait(PRUNE_SECONDS)
        return self

    def watched(self):
        return [job for job in JOBS if self._loop._follower.covers(self.log_of(job))]

    def run(self, job):
        [run] = [run for run in self.runs() if run["folder"].endswith(job)]
        return run


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """All its jobs have finished, and only the last two runs are still in memory."""
    for module in (collector, ended_runs):
        monkeypatch.setattr(module, "KEPT_IN_MEMORY", 2)
    cluster = Cluster(tmp_path, monkeypatch)
    for number, job in enumerate(JOBS):
        cluster.write(cluster.log_of(job), trainer_log(20, 20, seed=number), age=100 - number)
    yield cluster.up().list_jobs(*JOBS).wait(1).wait(1)
    cluster.down()


def test_only_the_logs_of_queued_jobs_and_of_runs_in_memory_stay_watched(cluster):
    before = cluster.runs()
    assert cluster.pass_days(2, listing=["job1"]).watched() == ["job1", "job4", "job5"]
    assert sorted(cluster._loop._collector.sightings) == [*map(cluster.log_of, cluster.watched())]
    assert cluster.runs() == before


def test_a_line_that_comes_hours_after_its_job_is_read(cluster):
    cluster.list_jobs().wait(PRUNE_SECONDS / 2).wait(1)
    cluster.write(cluster.log_of("job0"), "{'eval_loss': 1.5, 'epoch': 1.0}\n").wait(1)
    assert cluster.run("job0")["metrics"]["eval_loss"]["last"] == 1.5


def test_a_later_job_that_writes_a_dropped_log_goes_on_with_its_run(cluster):
    before = cluster.pass_days(2).run("job0")
    cluster.write(cluster.log_of("job0"), "\n" + trainer_log(30, 40, nan_from=20))
    run = cluster.list_jobs("job0").wait(1).run("job0")
    assert (run["id"], run["attempt"], run["step"]) == (before["id"], 2, 30)
    assert cluster.sent() == ["nan"]


def test_a_log_that_the_user_named_too_stays_watched(cluster):
    assert "job0" in cluster.watch(cluster.log_of("job0")).pass_days(9).watched()


def test_an_output_folder_goes_with_its_run(cluster):
    job_files, folders = cluster._loop._job_files, {}
    for job in ("job5", "elsewhere"):
        job_files.follow_outputs(str(cluster.folder.parent / job), ["out"])
        folders[job] = cluster.folder.parent / job / "out"
    for name, content in checkpoints.trainer_files(20).items():
        cluster.write(folders["job5"] / "checkpoint-20" / name, content)
    assert cluster.wait(1).run("job5")["checkpoints"]
    cluster.pass_days(2)
    assert job_files.output_folders == {str(folders["job5"])}
    assert not cluster._loop._follower.covers(str(folders["elsewhere"]))
