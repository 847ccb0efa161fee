"""A started follower, once on events alone and once on the sweep alone."""

import errno
import os
import shutil
import sys
import threading

import pytest

from monitor.model.files import Cursor
from monitor.sources import hangs
from monitor.sources.errors import Blocked
from monitor.sources.follower import Follower
from monitor.sources.settings import FollowSettings
from tests.support.checkpoints import save, torch_zip, trainer_files
from tests.support.daemon import PATIENCE
from tests.support.following import Reader, append, lines, write

EVENTS_ONLY = {"sweep_seconds": 3600}
SWEEP_ONLY = {"poll": True, "sweep_seconds": 0.02}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


@pytest.fixture
def start():
    readers = []

    def start(*paths, **settings):
        readers.append(Reader(*paths, **settings))
        readers[-1].follower.start()
        return readers[-1].survey()

    yield start
    for reader in readers:
        assert reader.follower.alive()
        reader.follower.stop()


@pytest.fixture(params=[pytest.param(EVENTS_ONLY, marks=linux_only), SWEEP_ONLY], ids=str)
def reader(request, start, tmp_path):
    return start(tmp_path, **request.param)


@pytest.fixture
def hang(monkeypatch):
    """Makes a function of `os` hang on paths with "hung" in them, until the event is set."""
    over, waiting = threading.Event(), []

    def hang(name):
        real = getattr(os, name)

        def call(path, *args, **kwargs):
            if "/hung" in str(path):
                waiting.append(path)
                over.wait()
            return real(path, *args, **kwargs)

        monkeypatch.setattr(os, name, call)
        return over, waiting

    yield hang
    over.set()


def test_new_folders_files_and_lines_are_noticed(reader, tmp_path):
    log = write(tmp_path / "a/b/train.log", lines(1, 2))
    reader.until_read(log, lines(1, 2))
    for step in range(3, 9):
        append(log, lines(step, step))
        reader.until_read(log, lines(1, step))


def test_rotation_while_running(reader, tmp_path):
    log = write(tmp_path / "train.log", lines(1, 2))
    reader.until_read(log, lines(1, 2))
    old = log.rename(tmp_path / "train.log.1")
    append(old, lines(3, 4))
    reader.until_read(log, lines(1, 4))
    write(log, lines(5, 6))
    reader.until_read(log, lines(1, 6))
    assert list(reader.launches) == [str(log)]


@pytest.mark.parametrize("settings", [{}, SWEEP_ONLY], ids=str)
def test_a_folder_deleted_and_made_again(start, settings, tmp_path):
    """Not on events alone: they can miss a folder that is back before its watch is replaced."""
    reader = start(tmp_path, **settings)
    log = tmp_path / "job/train.log"
    for launch in range(1, 6):
        write(log, lines(launch, launch))
        reader.until_read(log, lines(1, launch))
        shutil.rmtree(log.parent)
    reader.until(lambda: str(log) in reader.gone)


def test_checkpoints_come_and_go(reader, tmp_path):
    folder = save(tmp_path / "out/checkpoint-50", trainer_files(50))
    reader.until(lambda: reader.status("checkpoint-50") == "whole")
    shutil.rmtree(folder)
    reader.until(lambda: reader.status("checkpoint-50") == "deleted")
    assert "corrupt" not in reader.statuses["checkpoint-50"]


def test_a_whole_checkpoint_that_is_cut_later_is_noticed(reader, tmp_path):
    folder = save(tmp_path / "checkpoint-50", trainer_files(50))
    reader.until(lambda: reader.status("checkpoint-50") == "whole")
    os.truncate(folder / "optimizer.pt", 100)
    reader.until(lambda: reader.status("checkpoint-50") == "writing")


def test_a_linked_log_is_followed(start, tmp_path):
    real = write(tmp_path / "scratch/real.log", lines(1, 1))
    (tmp_path / "job").mkdir()
    (link := tmp_path / "job/train.log").symlink_to(real)
    reader = start(link.parent, **(EVENTS_ONLY if sys.platform == "linux" else SWEEP_ONLY))
    append(real, lines(2, 2))
    reader.until_read(link, lines(1, 2))


def test_the_watched_folder_itself_may_come_and_go(start, tmp_path):
    log = tmp_path / "job/train.log"
    reader = start(log.parent, sweep_seconds=0.02)
    for launch in (1, 2):
        write(log, lines(launch, launch))
        reader.until_read(log, lines(1, launch))
        shutil.rmtree(log.parent)


def test_a_save_that_stops_is_corrupt_once_it_has_settled(start, tmp_path):
    write(tmp_path / "ckpt.pt", torch_zip()[:100])
    reader = start(tmp_path, settle_seconds=1, **SWEEP_ONLY)
    reader.until(lambda: reader.status("ckpt.pt") == "corrupt")
    assert "whole" not in reader.statuses["ckpt.pt"]


def test_a_hole_that_never_fills_is_skipped_with_no_further_write(start, tmp_path):
    log = write(tmp_path / "train.log", lines(1, 2) + bytes(40) + lines(3, 4))
    start(tmp_path, hole_seconds=0.3, **EVENTS_ONLY).until_read(log, lines(1, 4))


def test_news_wakes_the_collector(tmp_path):
    woken = threading.Event()
    follower = Follower([str(tmp_path)], FollowSettings(**SWEEP_ONLY), wake=woken.set)
    follower.start()
    log = write(tmp_path / "train.log")
    assert woken.wait(PATIENCE)
    assert [seen.path for seen in follower.take()] == [str(log)]
    follower.stop()


def test_sweep_now_needs_neither_events_nor_the_sweep(tmp_path):
    logs = [write(tmp_path / name) for name in ("a.log", "b.log")]
    follower = Reader(tmp_path).survey().follower
    for log in logs:
        append(log, b"more\n")
    assert [seen.path for seen in follower.sweep_now([str(logs[1])])] == [str(logs[1])]
    assert [seen.path for seen in follower.sweep_now(map(str, logs))] == [str(logs[0])]


def test_sweep_now_on_a_folder_finds_what_is_new_in_it(tmp_path):
    write(tmp_path / "job/out/config.yaml")
    follower = Reader(tmp_path).survey().follower
    write(tmp_path / "job/out/step=5.ckpt", torch_zip())
    [seen] = follower.sweep_now([str(tmp_path / "job")])
    assert seen.checkpoint.name == "step=5.ckpt"


def test_no_descriptor_is_held_for_a_log(start, tmp_path):
    for number in range(300):
        write(tmp_path / f"job{number}/train.log")
    before = len(os.listdir("/dev/fd"))
    reader = start(tmp_path)
    reader.until(lambda: len(reader.seen) == 300)
    assert len(os.listdir("/dev/fd")) < before + 10


@pytest.mark.parametrize("call", ["stat", "open"])
def test_other_logs_go_on_while_one_hangs(start, hang, tmp_path, call, monkeypatch, caplog):
    monkeypatch.setattr(hangs, "_WARN_SECONDS", 0)
    hung, fine = write(tmp_path / "hung.log", lines(1, 1)), write(tmp_path / "a.log", lines(1, 1))
    reader = start(tmp_path, **SWEEP_ONLY)
    over, _ = hang(call)
    append(hung, lines(2, 2))
    reader.until(lambda: reader.follower.is_blocked(str(hung)))
    with pytest.raises(Blocked):
        reader.follower.read(str(hung), Cursor(), 100)
    append(fine, lines(2, 2))
    reader.until_read(fine, lines(1, 2))
    reader.until(lambda: f"{hung}: the file system is not answering" in caplog.text)
    over.set()
    reader.until_read(hung, lines(1, 2))
    reader.until(lambda: not reader.follower.is_blocked(str(hung)))


def test_a_log_that_hangs_while_several_are_read_ahead_hides_no_other(start, hang, tmp_path):
    logs = [str(write(tmp_path / name, lines(1, 1))) for name in ("hung.log", "a.log")]
    follower = start(tmp_path, poll=True, sweep_seconds=3600).follower
    hang("open")
    with follower.reading_ahead(dict.fromkeys(logs, Cursor()), 1000):
        with pytest.raises(Blocked):
            follower.read(logs[0], Cursor(), 1000)
        assert list(map(follower.is_blocked, logs)) == [True, False]


def test_a_dead_mount_costs_a_few_threads_and_loses_nothing(start, hang, tmp_path):
    logs = [write(tmp_path / f"hung{number}.log", lines(1, 1)) for number in range(30)]
    reader = start(tmp_path, **SWEEP_ONLY)
    over, waiting = hang("stat")
    for log in logs:
        append(log, lines(2, 2))
    reader.until(lambda: all(reader.follower.is_blocked(str(log)) for log in logs))
    assert len(waiting) <= hangs.HANGS_A_DEVICE + 1
    over.set()
    reader.until(lambda: all(reader.text(log) == lines(1, 2) for log in logs))


def test_a_mount_slower_than_our_patience_is_still_read(start, tmp_path, monkeypatch):
    monkeypatch.setattr(hangs, "PATIENCE_SECONDS", 0)
    log = write(tmp_path / "train.log", lines(1, 2000))
    start(tmp_path, **EVENTS_ONLY).until_read(log, lines(1, 2000))


def test_a_stale_handle_is_no_deletion(start, tmp_path, monkeypatch):
    log, stat = write(tmp_path / "train.log", lines(1, 1)), os.stat
    reader = start(tmp_path, **SWEEP_ONLY)

    def stale(path, **options):
        if path == str(log):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stale)
        append(log, lines(2, 2))
        reader.until(lambda: reader.follower.is_blocked(str(log)))
    reader.until_read(log, lines(1, 2))
    assert (reader.gone, reader.skipped) == ([], {})
