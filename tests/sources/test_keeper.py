import errno
import os
import shutil
from fnmatch import fnmatch

import pytest
from msgspec.structs import replace

from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.sources.keeper import Keeper, keep, rescue
from monitor.sources.keeper.links import FOLDER
from tests.support.following import Reader


class Trainer:
    """Saves with `save_total_limit=1`."""

    def __init__(self, folder):
        self.folder, self.home, self.checkpoints = folder, folder / FOLDER, []

    def save(self, step):
        path = self.folder / f"checkpoint-{step}"
        (path / "shards").mkdir(parents=True)
        (path / "shards" / "optimizer.pt").write_text("o")
        (path / "model.safetensors").write_text(f"weights {step:03}")
        for old in self.checkpoints:
            shutil.rmtree(old.path, ignore_errors=True)
        self.checkpoints = [replace(c, status=CheckpointStatus.DELETED) for c in self.checkpoints]
        self.checkpoints.append(
            Checkpoint(path.name, step, CheckpointStatus.WHOLE, str(path), 12, modified=step)
        )
        return path

    def keep(self, good_step, recent=2):
        return keep(self.checkpoints, f"checkpoint-{good_step}", recent)

    def copies(self):
        return sorted(path.name for path in self.home.glob("*") if path.is_dir())


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


def test_the_last_good_one_is_kept_though_the_trouble_shows_after_its_deletion(trainer):
    for step, good in [(10, 10), (20, 20), (30, 30), (30, 20), (40, 20), (50, 20), (60, 20)]:
        if not (trainer.folder / f"checkpoint-{step}").exists():
            trainer.save(step)
        kept = trainer.keep(good)
    assert trainer.copies() == ["checkpoint-20", "checkpoint-50", "checkpoint-60"]
    assert kept.paths["checkpoint-20"] == str(trainer.home / "checkpoint-20")
    assert (trainer.home / "checkpoint-20" / "model.safetensors").read_text() == "weights 020"
    assert (trainer.home / "checkpoint-20" / "shards" / "optimizer.pt").exists()
    assert [path.name for path in trainer.folder.glob("checkpoint-*")] == ["checkpoint-60"]


def test_a_copy_is_links_and_a_healthy_finish_leaves_nothing(trainer):
    weights = trainer.save(10) / "model.safetensors"
    trainer.keep(10)
    assert weights.samefile(trainer.home / "checkpoint-10" / weights.name)
    assert trainer.keep(10, recent=0).paths == {}
    assert os.listdir(trainer.folder) == ["checkpoint-10"]
    assert weights.read_text() == "weights 010"


def test_a_spoilt_finish_leaves_only_the_last_good_one(trainer):
    for step in (10, 20):
        trainer.save(step)
        trainer.keep(10)
    assert list(trainer.keep(10, recent=0).paths) == trainer.copies() == ["checkpoint-10"]


def test_files_that_others_put_there_are_never_removed(trainer):
    trainer.save(10)
    trainer.keep(10)
    copy = trainer.home / "checkpoint-10"
    (copy / "notes.txt").write_text("mine")
    (copy / "model.safetensors").unlink()
    (copy / "model.safetensors").write_text("also mine")
    trainer.keep(10, recent=0)
    assert sorted(os.listdir(copy)) == ["model.safetensors", "notes.txt"]


def test_a_link_back_to_the_original_does_not_get_the_original_removed(trainer):
    original = trainer.save(10)
    trainer.keep(10)
    shutil.rmtree(trainer.home / original.name)
    (trainer.home / original.name).symlink_to(original)
    trainer.keep(10, recent=0)
    assert (original / "model.safetensors").exists()
    assert (original / "shards" / "optimizer.pt").exists()


def test_a_folder_in_the_way_is_left_alone_and_noted(trainer):
    trainer.save(10)
    (trainer.home / "checkpoint-10").mkdir(parents=True)
    kept = trainer.keep(10)
    assert kept.paths == {}
    assert "did not make it" in kept.note.text
    assert trainer.copies() == ["checkpoint-10"]


def test_a_slower_ranks_files_are_added(trainer):
    path = trainer.save(10)
    trainer.keep(10)
    (path / "rng_state_1.pth").write_text("r")
    trainer.keep(10)
    assert (trainer.home / path.name / "rng_state_1.pth").exists()


def test_a_checkpoint_caught_half_deleted_neither_makes_a_copy_nor_spoils_one(trainer):
    path = trainer.save(10)
    trainer.keep(10)
    (path / "model.safetensors").unlink()
    assert list(trainer.keep(10).paths) == ["checkpoint-10"]
    assert (trainer.home / path.name / "model.safetensors").exists()
    (trainer.save(20) / "model.safetensors").unlink()
    assert list(trainer.keep(10).paths) == ["checkpoint-10"]


def test_a_file_written_over_in_place_is_no_longer_said_to_be_kept(tmp_path):
    path = tmp_path / "ckpt.pt"
    path.write_text("good")
    checkpoint = Checkpoint(path.name, None, CheckpointStatus.WHOLE, str(path))
    assert list(keep([checkpoint], path.name, 2).paths) == [path.name]
    path.write_text("po")
    assert keep([replace(checkpoint, status=CheckpointStatus.WRITING)], None, 2).paths == {}
    assert os.listdir(tmp_path) == [path.name]


def test_a_copy_that_a_crash_cut_short_is_made_again(trainer):
    trainer.save(10)
    trainer.keep(10)
    links = trainer.home / "checkpoint-10.links.json"
    links.write_text(links.read_text().replace("true", "false"))
    (trainer.home / "checkpoint-10" / "model.safetensors").unlink()
    assert list(trainer.keep(10).paths) == ["checkpoint-10"]
    assert (trainer.home / "checkpoint-10" / "model.safetensors").exists()


def test_a_file_system_without_hard_links_gets_a_note_and_no_litter(trainer, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    trainer.save(10)
    assert trainer.keep(10).note.text == "Could not keep checkpoint-10: Operation not permitted."
    assert not trainer.home.exists()


def test_a_new_keeper_takes_over_the_copies_of_the_last(trainer):
    for step in (10, 20, 30):
        trainer.save(step)
        keeper = Keeper(wake=lambda: None)
        keeper.start()
        kept = keeper.ask(7, lambda: trainer.keep(10, recent=1), wait=30)
        keeper.stop()
    assert sorted(kept.paths) == trainer.copies() == ["checkpoint-10", "checkpoint-30"]


def test_a_rescue_holds_one_checkpoint_until_another_is_the_last_good_one(trainer):
    trainer.save(10)
    rescue(trainer.checkpoints, "checkpoint-10")
    trainer.save(20)
    assert list(rescue(trainer.checkpoints, "checkpoint-10").paths) == ["checkpoint-10"]
    assert trainer.copies() == ["checkpoint-10"]
    assert rescue(trainer.checkpoints, None).paths == {}
    assert not trainer.home.exists()


@pytest.mark.parametrize("call", ["scandir", "open"])
def test_a_passing_error_of_the_file_system_does_not_lose_the_only_copy(trainer, monkeypatch, call):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    trainer.save(10)
    kept = rescue(trainer.checkpoints, "checkpoint-10").paths
    trainer.save(20)
    trainer.checkpoints[0] = replace(trainer.checkpoints[0], kept_at=kept["checkpoint-10"])
    with monkeypatch.context() as patch:
        patch.setattr(os, call, stale)
        assert rescue(trainer.checkpoints, "checkpoint-10").paths == kept


def test_a_rescue_leaves_a_nearly_full_disk_alone(trainer):
    trainer.save(10)
    huge = replace(trainer.checkpoints[0], size_bytes=shutil.disk_usage(trainer.folder).free // 2)
    assert "no room to spare" in rescue([huge], "checkpoint-10").note.text
    assert not trainer.home.exists()


def uploaded(folder):
    """The files that the Trainer's `push_to_hub` would send: it leaves out these two patterns."""
    names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    return [name for name in names if not fnmatch(name, "_*") and not fnmatch(name, "checkpoint-*")]


def test_copies_are_neither_pushed_to_the_hub_nor_watched(trainer):
    for step in (10, 20):
        trainer.save(step)
        trainer.keep(10)
    assert trainer.copies() == ["checkpoint-10", "checkpoint-20"]
    assert uploaded(trainer.folder) == []
    for watched in (trainer.folder, trainer.folder / "*", trainer.folder / "**"):
        assert list(Reader(watched).survey(at_rest=True).checkpoints) == ["checkpoint-20"]


def test_copies_that_release_0_1_made_are_moved_out_of_the_upload(trainer):
    trainer.save(10)
    trainer.keep(10)
    trainer.save(20)
    trainer.home.rename(trainer.folder / ".trainmon-kept")
    assert trainer.keep(10).paths["checkpoint-10"] == str(trainer.home / "checkpoint-10")
    assert uploaded(trainer.folder) == []
