import gzip
import os
import shutil

import pytest

from monitor.model.files import Cursor
from monitor.sources.errors import Unreadable, Vanished
from monitor.sources.reading import gunzip
from tests.support.following import Reader, append, lines, write


@pytest.fixture
def log(tmp_path):
    return write(tmp_path / "train.log", lines(1, 500))


@pytest.fixture
def reader(log):
    return Reader(log.parent).survey()


def beside(log, suffix):
    return log.with_name(log.name + suffix)


def compress(path):
    write(beside(path, ".gz"), gzip.compress(path.read_bytes()))
    path.unlink()


def test_a_restart_resumes_from_the_cursor(log, reader):
    append(log, b"half a li")
    reader.survey().restart()
    append(log, b"ne\n")
    assert reader.survey().launches[str(log)] == [lines(1, 500) + b"half a line\n"]


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize(
    "name",
    ["train.log.1", "train.log-20260301", "train.2026-03-01_10-00-00_123456.log", "first-try.txt"],
)
def test_a_renamed_log_is_drained_and_not_read_twice(log, reader, name, down):
    append(log, lines(501, 510))
    log.rename(log.with_name(name))
    write(log, lines(511, 520))
    if down:
        reader.restart()
    reader.survey().restart()
    assert reader.survey().launches == {str(log): [lines(1, 520)]}


def test_a_writer_that_keeps_the_renamed_file_is_still_followed(log, reader):
    old = log.rename(beside(log, ".1"))
    append(old, lines(501, 502))
    assert not reader.survey().gone
    write(log, b"")
    reader.survey()
    append(old, lines(503, 504))
    assert reader.survey().launches == {str(log): [lines(1, 504)]}


def test_several_rotations_and_compression_while_down(log, reader):
    append(log, lines(501, 510))
    compress(log.rename(beside(log, ".3")))
    compress(write(beside(log, ".2"), lines(511, 520)))
    write(beside(log, ".1"), lines(521, 530))
    write(log, lines(531, 540))
    reader.restart()
    assert reader.survey().launches == {str(log): [lines(1, 540)]}


def test_newer_generations_are_read_though_ours_was_deleted(log, reader):
    old = write(beside(log, ".1"), lines(600, 610))
    os.utime(old, (0, log.stat().st_mtime + 1))
    write(log, lines(611, 620))
    assert reader.survey().launches == {str(log): [lines(1, 500), lines(600, 620)]}


def test_a_log_set_aside_by_hand_is_newer_than_compressed_generations(log):
    compress(write(beside(log, ".1"), b"older\n"))
    os.utime(beside(log, ".1.gz"), (0, 1000))
    reader = Reader(log.parent).survey()
    log.rename(beside(log, ".old"))
    write(log, lines(501, 502))
    assert reader.survey().launches == {str(log): [b"older\n" + lines(1, 502)]}


def test_generations_at_rest_are_one_log(log):
    compress(write(beside(log, ".2"), b"oldest\n"))
    write(beside(log, ".1"), b"older\n")
    reader = Reader(log.parent).survey(at_rest=True)
    assert reader.launches == {str(log): [b"oldest\nolder\n" + lines(1, 500)]}
    assert reader.follower.head(str(log)).startswith(b"oldest\nolder\nstep 1 ")


def test_a_damaged_generation_does_not_hide_the_current_one(log):
    write(beside(log, ".1.gz"), gunzip.MAGIC + b"\xff" * 50)
    assert Reader(log.parent).survey().launches == {str(log): [lines(1, 500)]}


def test_files_numbered_from_zero_are_ranks(log):
    write(beside(log, ".0"))
    write(beside(log, ".1"))
    names = Reader(log.parent).survey().names(log.parent)
    assert names == ["train.log", "train.log.0", "train.log.1"]


@pytest.mark.parametrize("suffix", [".bak", ".gz"])
def test_a_copy_of_the_beginning_is_not_read_twice(log, suffix):
    copy = lines(1, 400)
    write(beside(log, suffix), gzip.compress(copy) if suffix == ".gz" else copy)
    assert Reader(log.parent).survey().launches == {str(log): [lines(1, 500)]}


def test_a_log_compressed_after_its_job_is_known_though_remembered_late(log, reader):
    compress(log)
    follower = Reader(log.parent).follower
    [seen] = follower.survey(at_rest=False)
    follower.remember(reader.cursors)
    with pytest.raises(Vanished):
        follower.head(seen.path)
    assert [seen.path for seen in follower.survey(at_rest=False)] == [str(log)]


def test_copy_and_truncate(log, reader):
    append(log, lines(501, 510))
    shutil.copy(log, beside(log, ".1"))
    write(log, lines(511, 520))
    assert reader.survey().launches == {str(log): [lines(1, 520)]}


def test_copy_and_truncate_under_a_writer_that_keeps_its_offset(log, reader):
    with log.open("r+b", buffering=0) as writer:
        writer.seek(0, os.SEEK_END)
        shutil.copy(log, beside(log, ".1"))
        os.truncate(log, 0)
        writer.write(lines(501, 510))
    assert reader.survey().launches == {str(log): [lines(1, 510)]}


@pytest.mark.parametrize("last", [450, 2000])
def test_a_relaunch_overwrites_with_the_same_first_lines(log, reader, last):
    relaunch = lines(1, 400) + b"another seed\n" + lines(401, last)
    write(log, relaunch)
    assert reader.survey().launches[str(log)] == [lines(1, 500), relaunch]


def test_an_overwrite_does_not_bring_back_old_generations(log):
    write(beside(log, ".1"), b"older\n")
    os.utime(beside(log, ".1"), (0, 1000))
    reader = Reader(log.parent).survey()
    write(log, b"again\n")
    assert reader.survey().launches[str(log)] == [b"older\n" + lines(1, 500), b"again\n"]


def test_a_file_replaced_by_rsync_goes_on(log, reader):
    write(log.with_name(".train.log.Ab12"), lines(1, 600)).rename(log)
    assert reader.survey().launches == {str(log): [lines(1, 600)]}


def test_a_table_rewritten_with_a_new_column_is_read_again(tmp_path):
    table = write(tmp_path / "metrics.csv", b"step,loss\n1,2.0\n")
    reader = Reader(tmp_path).survey()
    write(table, b"")
    reader.survey()
    write(table, b"step,loss,val\n1,2.0,\n2,,1.9\n")
    assert reader.survey().launches[str(table)] == [b"step,loss\n1,2.0\n", table.read_bytes()]


def test_a_deleted_log_is_gone(log, reader):
    log.unlink()
    with pytest.raises(Vanished):
        reader.follower.read(str(log), reader.cursors[str(log)], 100)
    assert reader.survey().gone == [str(log)]


def test_a_fifo_in_a_logs_place_is_refused_at_once(log, reader):
    log.unlink()
    os.mkfifo(log)
    with pytest.raises(Unreadable, match="not a regular file"):
        reader.follower.read(str(log), reader.cursors[str(log)], 100)


def test_a_hole_is_given_time_to_fill(log, reader):
    late, size = lines(501, 510), log.stat().st_size
    append(log, b"\0" * len(late) + lines(511, 520))
    assert reader.survey().text(log) == lines(1, 500)
    with log.open("r+b") as file:
        file.seek(size)
        file.write(late)
    assert reader.survey().launches[str(log)] == [lines(1, 520)]


@pytest.mark.parametrize("size", [1, 300, 3_000_000])
def test_a_hole_at_rest_is_skipped(log, size):
    append(log, b"\0" * size + lines(501, 510))
    assert Reader(log).survey(at_rest=True).text(log) == lines(1, 510)


def test_a_hole_that_fills_after_it_was_skipped_is_no_rewrite(log):
    size = log.stat().st_size
    append(log, b"\0" * 5 + lines(501, 502))
    reader = Reader(log, hole_seconds=0).survey()
    with log.open("r+b") as file:
        file.seek(size)
        file.write(b"late\n")
    append(log, lines(503, 504))
    assert reader.survey().launches[str(log)] == [lines(1, 504)]


def test_lines_written_into_reserved_space_are_read(log):
    size = log.stat().st_size
    os.truncate(log, size + 100_000)
    reader = Reader(log, hole_seconds=0).survey()
    with log.open("r+b") as file:
        file.seek(size)
        file.write(lines(501, 502))
    assert reader.survey().launches[str(log)] == [lines(1, 502)]


@pytest.mark.parametrize(
    "data",
    [
        *(lines(1, 9).decode().encode(codec) for codec in ("utf-16", "utf-16-be", "utf-32")),
        (72).to_bytes(8, "little") + b"a record with no NUL early on. " * 3 + b"\0\0\0\x01",
    ],
    ids=["utf-16", "utf-16-be", "utf-32", "events"],
)
def test_nul_bytes_that_are_data_are_kept(log, data):
    assert Reader(write(log, data), limit=7).survey().text(log) == data


def test_a_gzip_log_of_several_members_resumes_at_any_point(tmp_path):
    packed = gzip.compress(lines(1, 30_000)) + gzip.compress(lines(30_001, 31_000))
    log = write(tmp_path / "train.log.gz", b"")
    reader = Reader(log, limit=50_000)
    for start in range(0, len(packed), 20_011):
        append(log, packed[start : start + 20_011])
        reader.survey()
        assert lines(1, 31_000).startswith(reader.text(log))
        if start % 2:
            reader.restart()
    assert reader.launches[str(log)] == [lines(1, 31_000)]
    assert reader.follower.head(str(log)) == lines(1, 31_000)[:65_536]


def test_a_gzip_log_that_is_overwritten_is_read_again(tmp_path):
    log = write(tmp_path / "train.log.gz", gzip.compress(lines(1, 50)))
    reader = Reader(log).survey()
    write(log, gzip.compress(lines(7, 90)))
    assert reader.survey().launches[str(log)] == [lines(1, 50), lines(7, 90)]


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gunzip, "FREE_EXPANSION_BYTES", 1 << 20)
    bomb = write(tmp_path / "train.log.gz", gzip.compress(b"a" * (8 << 20)))
    with pytest.raises(Unreadable, match=r"train\.log\.gz: expands more than 200 times"):
        Reader(bomb, limit=1 << 18).survey()


def test_damaged_gzip_data_is_named(tmp_path):
    damaged = write(tmp_path / "train.log.gz", gunzip.MAGIC + b"\xff" * 50)
    with pytest.raises(Unreadable, match="damaged gzip data"):
        Reader(damaged).follower.read(str(damaged), Cursor(), 100)


def test_a_document_is_read_whole_up_to_a_limit(log, reader):
    size = log.stat().st_size
    assert reader.follower.read_whole(str(log), size) == lines(1, 500)
    with pytest.raises(Unreadable, match="larger than the limit"):
        reader.follower.read_whole(str(log), size - 1)
