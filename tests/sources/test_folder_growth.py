import time

import pytest

from monitor.sources.folder_growth import FolderGrowth


def append(path):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write("more\n")


def age_after_writing(folder, name, *, neighbour=False, sample_in=-200):
    """The run steps beside a GPU monitor, falls silent, and then that file grows."""
    growth, logs, start = FolderGrowth(), [str(folder / "console.txt")], time.monotonic() - 200
    append(folder / "gpu.csv")
    growth.age(1, str(folder), logs, 200)
    growth.look(start + 1)
    growth.age(1, str(folder), logs, 160)
    growth.sample_in(1, sample_in)
    if neighbour:
        growth.age(2, str(folder), [], 0)
    for seconds in (45, 170, 185):
        append(folder / name)
        growth.look(start + seconds)
    return growth.age(1, str(folder), logs, 160)


def test_a_file_that_grows_only_in_the_silence_shows_work(tmp_path):
    assert age_after_writing(tmp_path, "eval/predictions.jsonl") < 60


@pytest.mark.parametrize("name", ["gpu.csv", "console.txt", "nccl.log", "wandb/system.json"])
def test_what_a_hung_job_goes_on_writing_shows_none(tmp_path, name):
    assert age_after_writing(tmp_path, name) is None


def test_files_of_a_folder_that_a_busy_run_shares_may_be_that_run_s(tmp_path):
    assert age_after_writing(tmp_path, "predictions.jsonl", neighbour=True) is None


def test_no_folder_is_looked_at_while_a_stall_is_far_off(tmp_path):
    assert age_after_writing(tmp_path, "predictions.jsonl", sample_in=600) is None
