"""Which live jobs go ahead of a crowd of files."""

import time

from monitor.model.files import FileSeen
from monitor.pipeline.live_first import AT_ONCE, LiveFirst


def with_jobs(count):
    live, paths = LiveFirst(), [f"/jobs/job-{number}/train.log" for number in range(count)]
    for path in paths:
        live.choose([FileSeen(path=path, root="/jobs", size=1, modified=time.time())])
    return live, paths


def test_a_few_live_jobs_go_one_by_one_and_the_newest_first():
    live, paths = with_jobs(3)
    assert [live.take_folders(paths) for _ in paths] == [{path} for path in reversed(paths)]


def test_a_crowd_of_live_jobs_is_admitted_together():
    live, paths = with_jobs(2 * AT_ONCE)
    assert live.take_folders(paths) == set(paths)


def test_a_live_log_brings_the_other_files_of_its_folder_and_no_others():
    live, [log] = with_jobs(1)
    own = [log, "/jobs/job-0/out/metrics.csv"]
    others = ["/jobs/job-0.log", "/jobs/job-00/train.log", "/jobs/job-0-b/train.log"]
    assert live.take_folders([*others, *own]) == set(own)
