import errno
import os

import pytest

from monitor.sources.finding import listing
from tests.support.following import Reader, append, write


def make(folder, *names):
    for name in names:
        write(folder / name)


def test_a_folder_is_searched_to_any_depth(tmp_path):
    make(tmp_path, "train.log", "a/b/c/out", ".hydra/config.yaml")
    reader = Reader(tmp_path).survey()
    assert reader.names(tmp_path) == [".hydra/config.yaml", "a/b/c/out", "train.log"]
    assert {(seen.root, seen.named) for seen in reader.seen.values()} == {(str(tmp_path), False)}


def test_a_named_file_comes_without_its_neighbours(tmp_path):
    make(tmp_path, "notes.md", "other.log", "sub/more.log")
    reader = Reader(tmp_path / "notes.md").survey()
    [seen] = reader.seen.values()
    assert (seen.path, seen.root, seen.named) == (str(tmp_path / "notes.md"), str(tmp_path), True)
    assert not reader.skipped


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.log", ["top.log"]),
        ("*/train.log", ["a/train.log", "b/train.log"]),
        ("**/*.log", ["a/deep/er.log", "a/train.log", "b/train.log", "top.log"]),
        ("a/**", ["a/deep/er.log", "a/train.log"]),
        ("[b-z]", ["b/out.txt", "b/train.log"]),
        ("*/.runs/*.log", ["b/.runs/x.log"]),
    ],
)
def test_globs(tmp_path, pattern, expected):
    make(tmp_path, "top.log", "a/train.log", "a/deep/er.log", "b/train.log", "b/out.txt")
    make(tmp_path, "b/.runs/x.log", ".git/train.log")
    assert Reader(tmp_path / pattern).survey().names(tmp_path) == expected


@pytest.mark.parametrize("path", ["run[1]", "run[1]/train.log", "run[1]/*.log"])
def test_a_path_with_brackets_is_still_a_path(tmp_path, path):
    make(tmp_path, "run[1]/train.log", "run1/train.log")
    assert Reader(tmp_path / path).survey().names(tmp_path) == ["run[1]/train.log"]


@pytest.mark.parametrize("path", ["x/y[0]", "x/y[0]/train.log", "x/*/*.log"])
def test_a_path_may_appear_later(tmp_path, path):
    reader = Reader(tmp_path / path).survey()
    assert not reader.seen
    make(tmp_path, "x/y[0]/train.log")
    assert reader.survey().names(tmp_path) == ["x/y[0]/train.log"]


def test_overlapping_paths_give_a_file_once(tmp_path):
    log = write(tmp_path / "job/train.log")
    [seen] = Reader(tmp_path, log.parent, log).follower.survey(at_rest=True)
    assert (seen.root, seen.named) == (str(tmp_path), True)


def test_only_changes_are_sighted_again(tmp_path):
    make(tmp_path, "a.log", "b.log", "model.bin")
    follower = Reader(tmp_path).survey().follower
    append(tmp_path / "b.log", b"more\n")
    assert [seen.path for seen in follower.survey(at_rest=False)] == [str(tmp_path / "b.log")]


@pytest.mark.parametrize(
    ("name", "skipped", "reason"),
    [
        ("model.safetensors", None, "model weights"),
        ("data/train-00000-of-00004.jsonl", None, "a data set"),
        ("data/part.PARQUET", None, "a data set"),
        ("sample.png", None, "media"),
        ("code.tar.gz", None, "an archive"),
        ("train.py", None, "source code"),
        ("tokenizer.json", None, "a tokenizer"),
        (".train.log.Xa81bQ", None, "a hidden file"),
        (".git/logs/HEAD", ".git", "a hidden folder"),
        ("src/__pycache__/notes.txt", "src/__pycache__", "a cache"),
        ("env/pyvenv.cfg", "env", "a virtual environment"),
    ],
)
def test_what_is_no_log_is_skipped_with_a_reason(tmp_path, name, skipped, reason):
    make(tmp_path, name)
    reader = Reader(tmp_path).survey()
    assert not reader.seen
    assert reader.skipped[str(tmp_path / (skipped or name))].reason == reason


@pytest.mark.parametrize(
    "name", ["train.sh.o4711", "train.py.log", "events.out.tfevents.17.gpu.example.pt", "stdout"]
)
def test_logs_with_odd_names_are_offered(tmp_path, name):
    make(tmp_path, name)
    assert Reader(tmp_path).survey().names(tmp_path) == [name]


def test_a_watched_folder_may_itself_be_hidden(tmp_path):
    make(tmp_path, ".cache/job/train.log")
    assert Reader(tmp_path / ".cache").survey().names(tmp_path) == [".cache/job/train.log"]


def test_a_fifo_is_skipped_without_being_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.log")
    assert not Reader(tmp_path).survey().skipped[str(tmp_path / "pipe.log")].trouble
    assert Reader(tmp_path / "pipe.log").survey().skipped[str(tmp_path / "pipe.log")].trouble


@pytest.mark.parametrize("path", ["wandb", "wandb/*/files/*.log", "wandb/**/output.log"])
def test_a_file_behind_two_links_is_offered_by_its_real_path(tmp_path, path):
    make(tmp_path, "wandb/run-1/files/output.log")
    (tmp_path / "wandb/latest-run").symlink_to("run-1")
    (tmp_path / "wandb/output.log").symlink_to("run-1/files/output.log")
    assert Reader(tmp_path / path).survey().names(tmp_path) == ["wandb/run-1/files/output.log"]


def test_links_out_of_the_watched_folder_are_followed_once(tmp_path):
    make(tmp_path, "scratch/out/train.log", "elsewhere.log", "job/config.yaml")
    for name, target in {"a": "scratch/out", "b": "scratch", "c.log": "elsewhere.log"}.items():
        (tmp_path / "job" / name).symlink_to(tmp_path / target)
    (tmp_path / "job/d.log").symlink_to(tmp_path / "elsewhere.log")
    reader = Reader(tmp_path / "job").survey().survey()
    assert reader.names(tmp_path / "job") == ["a/train.log", "c.log", "config.yaml"]


def test_a_watched_link_and_its_target_give_one_file(tmp_path):
    make(tmp_path, "run-1/train.log")
    (tmp_path / "latest").symlink_to("run-1")
    reader = Reader(tmp_path / "latest", tmp_path / "run-1").survey()
    assert reader.names(tmp_path) == ["run-1/train.log"]


def test_a_watched_link_is_followed_to_its_new_target(tmp_path):
    write(tmp_path / "run-1/train.log", b"first\n")
    write(tmp_path / "run-2/train.log", b"second\n")
    link = tmp_path / "latest"
    link.symlink_to("run-1")
    reader = Reader(link).survey()
    link.unlink()
    link.symlink_to("run-2")
    assert reader.survey().launches[str(link / "train.log")] == [b"first\n", b"second\n"]


def test_hard_links_give_one_file(tmp_path):
    os.link(write(tmp_path / "a.log"), tmp_path / "b.log")
    assert Reader(tmp_path).survey().names(tmp_path) == ["a.log"]


def test_link_loops_and_dangling_links_do_no_harm(tmp_path):
    make(tmp_path, "job/a/train.log", "job/b/config.yaml", "neighbour/train.log")
    job = tmp_path / "job"
    links = {"self": "self", "up": "..", "here": ".", "a/b": "../b", "b/a": "../a", "x.log": "no"}
    for name, target in links.items():
        (job / name).symlink_to(target)
    assert Reader(job).survey().names(job) == ["a/train.log", "b/config.yaml"]


def test_a_dangling_link_is_followed_once_its_target_exists(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/train.log").symlink_to(tmp_path / "real.log")
    reader = Reader(tmp_path / "job").survey()
    write(tmp_path / "real.log")
    assert reader.survey().names(tmp_path) == ["job/train.log"]


def test_a_named_file_is_read_in_a_folder_that_cannot_be_listed(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    log = write(tmp_path / "train.log")
    monkeypatch.setattr(os, "scandir", refuse)
    reader = Reader(log, tmp_path / "missing.log").survey()
    monkeypatch.undo()
    assert (reader.names(tmp_path), reader.skipped) == (["train.log"], {})


def test_a_file_may_become_a_folder(tmp_path):
    reader = Reader(write(tmp_path / "job/out").parent).survey()
    (tmp_path / "job/out").unlink()
    make(tmp_path, "job/out/train.log")
    assert "job/out/train.log" in reader.survey().names(tmp_path)
    assert reader.gone == [str(tmp_path / "job/out")]


def test_a_folder_full_of_samples_is_one_warning_and_its_other_files_are_read(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(listing, "MAX_DOUBTFUL_FILES", 30)
    make(tmp_path, "run_a.txt", "scores.csv", *(f"{n}.txt" for n in range(40)))
    reader = Reader(tmp_path).survey()
    assert reader.names(tmp_path) == ["run_a.txt", "scores.csv"]
    [skip] = reader.skipped.values()
    assert skip.trouble
    assert "files such as 0.txt are not read" in skip.reason


def test_of_samples_with_unlike_names_the_newest_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_DOUBTFUL_FILES", 30)
    monkeypatch.setattr(listing, "NEWEST_KEPT", 1)
    for n in range(40):
        os.utime(write(tmp_path / f"{'z' * n}x.txt"), (0, 0))
    make(tmp_path, "run.txt")
    assert Reader(tmp_path).survey().names(tmp_path) == ["run.txt"]


def test_a_data_set_leaves_room_for_logs_found_after_it(tmp_path):
    make(tmp_path, *(f"data/{a}/{b}.txt" for a in range(40) for b in range(30)))
    make(tmp_path, "out/a/b/c/d/curve.txt", "data/9/results.csv")
    reader = Reader(tmp_path, max_files=100).survey()
    assert {"out/a/b/c/d/curve.txt", "data/9/results.csv"} <= set(reader.names(tmp_path))
    assert len(reader.seen) <= 100
    assert reader.skipped[str(tmp_path / "data/9")].trouble
    make(tmp_path, "data/9/run7.txt")
    assert "data/9/run7.txt" in reader.survey().names(tmp_path)


def test_logs_past_the_limit_are_refused_aloud_and_taken_when_there_is_room(tmp_path):
    make(tmp_path, "a.log", "b.log", "c.log")
    reader = Reader(tmp_path, max_files=2).survey()
    assert reader.names(tmp_path) == ["a.log", "b.log"]
    assert reader.skipped[str(tmp_path)].trouble
    (tmp_path / "a.log").unlink()
    assert "c.log" in reader.survey().names(tmp_path)
    assert not reader.skipped


def test_add_watches_one_more_folder(tmp_path):
    make(tmp_path, "logs/a.log", "logs/b.log", "out/c.log")
    reader = Reader(tmp_path / "logs/a.log").survey()
    reader.follower.add(str(tmp_path / "out"))
    reader.follower.add(str(tmp_path / "logs"))
    assert reader.survey().names(tmp_path) == ["logs/a.log", "logs/b.log", "out/c.log"]


def test_a_dismissed_file_is_not_sighted_as_it_grows(tmp_path):
    junk = write(tmp_path / "junk.txt")
    follower = Reader(tmp_path).survey().follower
    follower.dismiss(str(junk))
    append(junk, b"more\n")
    assert follower.survey(at_rest=False) == []


def test_free_bytes_of_a_folder_that_is_not_there_yet(tmp_path):
    free = Reader(tmp_path).follower.free_bytes(str(tmp_path / "out/checkpoints"))
    status = os.statvfs(tmp_path)
    assert free == pytest.approx(status.f_bavail * status.f_frsize, rel=0.2)
