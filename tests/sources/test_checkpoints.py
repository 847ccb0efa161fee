import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from monitor.sources.checkpoints import containers, inspector, single
from monitor.sources.checkpoints.verdict import Shape
from tests.support.checkpoints import safetensors, save, torch_zip, trainer_files
from tests.support.following import Reader, write

CASES = Path(__file__).parents[3] / "shared" / "cases"
ZIP, TENSORS = torch_zip(), safetensors()
TRACKER = "latest_checkpointed_iteration.txt"


def inside(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def trainer(changes):
    return inside("checkpoint-50", trainer_files(50) | changes)


def zero(*ranks):
    shards = {f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt": ZIP for rank in ranks}
    return inside("global_step50", {"mp_rank_00_model_states.pt": ZIP} | shards)


def sharded(*numbers):
    return {"model.safetensors": None} | {
        f"model-0000{number}-of-00002.safetensors": TENSORS for number in numbers
    }


def zero3(optimizers, models):
    optimizer = "bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt"
    model = "zero_pp_rank_{}_mp_rank_00_model_states.pt"
    names = [*map(optimizer.format, optimizers), *map(model.format, models)]
    return inside("global_step50", dict.fromkeys(names, ZIP))


def by_rank(*ranks_and_numbers):
    name = "shard-0000{}-model-0000{}-of-00002.safetensors"
    return {name.format(*each): TENSORS for each in ranks_and_numbers}


def from_zero(*numbers, listed=(0, 1, 2)):
    weight_map = {f"layer.{n}": f"model-0000{n}-of-00002.safetensors" for n in listed}
    index = json.dumps({"weight_map": weight_map}).encode()
    return trainer(sharded(*numbers) | {"model.safetensors.index.json": index})


def tagged(tag, latest):
    return {f"{tag}/mp_rank_00_model_states.pt": ZIP, "latest": latest.encode()}


def pieces(cut):
    """Of torch.distributed. Its metadata takes several of pickle's frames."""
    names, starts = ("__0_0.distcp", "__1_0.distcp", "__2_0.distcp"), range(0, 90_000, 30)
    places = [
        SimpleNamespace(relative_path=name, offset=start, length=30)
        for name in names
        for start in starts
    ]
    files = {names[0]: bytes(90_000), names[1]: bytes(90_000 - cut)}
    return inside("step-50", files | {".metadata": pickle.dumps(places, protocol=4)})


NO_OPTIMIZER = dict.fromkeys(["optimizer.pt", "scheduler.pt", "rng_state.pth"])
MEGATRON = {"iter_0000050/mp_rank_00/model_optim_rng.pt": ZIP}
DISTRIBUTED = {"__0_0.distcp": ZIP, "__1_0.distcp": b"", ".metadata": b"\x80\x04."}
UNCOORDINATED = {"__0_0.distcp": ZIP, "__1_0.distcp": ZIP, "__0.metadata": b"\x80\x04."}
INDEX = json.dumps({"weight_map": {"a": "model.safetensors", "b": "head.safetensors"}}).encode()
ORBAX = "50/_CHECKPOINT_METADATA"

WHOLE = {
    "trainer": trainer({}),
    "adapter": trainer({"model.safetensors": None, "adapter_model.safetensors": TENSORS}),
    "shards": trainer(sharded(1, 2)),
    "shards from 0 to the count": from_zero(0, 1, 2),
    "shards from 0 to below the count": from_zero(0, 1, listed=(0, 1)),
    "shards beside another format's index": trainer(
        sharded(1, 2) | {"pytorch_model.bin.index.json": b'{"a": "pytorch_model-1-of-2.bin"}'}
    ),
    "shards by rank": inside("step-50", sharded(1, 2) | inside("sharded", by_rank((1, 1), (2, 2)))),
    "only the model": trainer(NO_OPTIMIZER),
    "deepspeed inside": trainer(NO_OPTIMIZER | zero(0, 1) | {"latest": b"global_step50"}),
    "legacy pickle": trainer({"optimizer.pt": b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"}),
    "git-lfs pointer": trainer({"model.safetensors": b"version https://git-lfs.github.com/spec"}),
    "renamed": inside("best", trainer_files(50)),
    "accelerate": inside("checkpoint-50", {"model.safetensors": TENSORS, "optimizer.bin": ZIP}),
    "deepspeed": zero(0, 1) | {"latest": b"global_step50"},
    "deepspeed, no marker": zero(0, 1),
    "deepspeed, second node": zero(8, 9),
    "zero-3": zero3(range(4), range(4)),
    "zero-3, optimizer removed": zero3((), range(4)),
    "zero-3, second node": zero3((8, 9), (8, 9)),
    "tag of two numbers": tagged("epoch1_step50", latest="epoch2_step100"),
    "tag whose step restarts": tagged("epoch1_step50", latest="epoch2_step10"),
    "tag with no step": tagged("global_step50", latest="best_v2"),
    "metadata by rank": inside("step-50", UNCOORDINATED | {"__1.metadata": b"\x80\x04."}),
    "megatron": MEGATRON | {TRACKER: b"100\n"},
    "megatron, marker being rewritten": MEGATRON | {TRACKER: b""},
    "torchtitan": inside("step-50", DISTRIBUTED),
    "pieces, one on another node": pieces(cut=0),
    "olmo": inside("step50/model_and_optim", DISTRIBUTED),
    "lightning": {"epoch=3-step=50.ckpt": ZIP},
    "lightning folder": inside("epoch=3-step=50.ckpt", DISTRIBUTED),
    "nemo": inside("gpt--val_loss=2.1-step=50-last/weights", DISTRIBUTED),
    "orbax": {ORBAX: b'{"commit_timestamp_nsecs": 17}', "50/state/d/0a": b"x"},
    "unknown format": {"ckpt_step50.pt": b"who knows"},
}
CORRUPT = {
    "cut weights": (trainer({"model.safetensors": TENSORS[:-1]}), "model.safetensors is cut"),
    "cut optimizer": (trainer({"optimizer.pt": ZIP[:300]}), "optimizer.pt is cut"),
    "empty file": (trainer({"scheduler.pt": b""}), "scheduler.pt is empty"),
    "zeroed file": (trainer({"optimizer.pt": bytes(900)}), "optimizer.pt begins with NUL"),
    "no state": (trainer({"trainer_state.json": None}), "trainer_state.json is missing"),
    "cut state": (trainer({"trainer_state.json": b'{\n  "a": {\n  }'}), "trainer_state.json is"),
    "no shard": (trainer(sharded(2)), "model-00001-of-00002.safetensors is missing"),
    "not as indexed": (trainer({"model.safetensors.index.json": INDEX}), "head.safetensors is"),
    "no last shard from 0": (from_zero(0, 1), "model-00002-of-00002.safetensors is missing"),
    "no first shard from 0": (from_zero(1, 2), "model-00000-of-00002.safetensors is missing"),
    "no rank has a shard": (inside("step-50", by_rank((1, 1), (2, 1))), "model-00002-of-00002"),
    "save on SIGTERM": (trainer({"checkpoint-is-incomplete.txt": b"x"}), "incomplete.txt is still"),
    "zero-3, no model": (zero3(range(4), (0, 1, 3)), "zero_pp_rank_2_mp_rank_00_model_states"),
    "zero-3, no last model": (zero3(range(4), range(3)), "zero_pp_rank_3_mp_rank_00_model_states"),
    "zero-3, no last optimizer": (zero3(range(3), range(4)), "rank_3_mp_rank_00_optim_states"),
    "zero-3, a gap in the models": (zero3((), (0, 2)), "zero_pp_rank_1_mp_rank_00_model_states"),
    "tag behind": (tagged("epoch2_step50", latest="epoch1_step25"), "latest still names step 25"),
    "no metadata of a rank": (inside("step-50", UNCOORDINATED), "__1.metadata is missing"),
    "no rank": (zero(0, 2), "zero_pp_rank_1_"),
    "deepspeed behind": (zero(0, 1) | {"latest": b"global_step25"}, "latest still names step 25"),
    "megatron behind": (MEGATRON | {TRACKER: b"25"}, "still names step 25"),
    "cut piece": (pieces(cut=1), "__1_0.distcp is cut off at 89,999"),
    "piece cut between tensors": (pieces(cut=30), "__1_0.distcp is cut"),
    "empty piece": (pieces(cut=90_000), "__1_0.distcp is cut"),
    "no metadata": (inside("step-50", DISTRIBUTED | {".metadata": None}), ".metadata is missing"),
    "never renamed": (inside("step50-tmp", DISTRIBUTED), "still named step50-tmp"),
    "nemo marker": ({"step=50.ckpt": ZIP, "step=50-unfinished": b""}, "step=50-unfinished"),
    "orbax staged": ({"50.orbax-checkpoint-tmp-17/state/d/0a": b"x"}, "still named"),
    "orbax uncommitted": ({ORBAX: b'{"commit_timestamp_nsecs": null}'}, "commit_success.txt"),
    "cut single file": ({"checkpoint_2_50.pt": ZIP[:-3]}, "checkpoint_2_50.pt is cut"),
}


def only_checkpoint(folder, **survey):
    [checkpoint] = Reader(folder).survey(**survey).checkpoints.values()
    return checkpoint


@pytest.mark.parametrize("case", WHOLE)
def test_whole(tmp_path, case):
    checkpoint = only_checkpoint(save(tmp_path, WHOLE[case]), at_rest=True)
    assert (checkpoint.status, checkpoint.step, checkpoint.problem) == ("whole", 50, None)


@pytest.mark.parametrize("case", CORRUPT)
def test_incomplete_is_corrupt_at_rest_and_writing_live(tmp_path, case):
    files, problem = CORRUPT[case]
    checkpoint = only_checkpoint(save(tmp_path, files), at_rest=True)
    assert (checkpoint.status, checkpoint.step) == ("corrupt", 50)
    assert problem in checkpoint.problem
    assert only_checkpoint(tmp_path).status == "writing"


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.safetensors", TENSORS), ("a.pt", ZIP), ("a.json", trainer_files(5)["trainer_state.json"])],
    ids=["safetensors", "zip", "json"],
)
def test_no_beginning_of_a_file_passes_for_all_of_it(tmp_path, name, data):
    path = write(tmp_path / name, data)
    assert containers.check(str(path)).shape is Shape.COMPLETE
    for size in reversed(range(len(data.rstrip(b"\n")))):
        os.truncate(path, size)
        assert containers.check(str(path)).shape is Shape.CUT, size


def test_a_zip64_archive_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    data = torch_zip()
    assert b"PK\x06\x06" in data
    past_4_gib = data[:-10] + b"\xff" * 8 + data[-2:]
    assert containers.check(str(write(tmp_path / "a.pt", past_4_gib))).shape is Shape.COMPLETE


def saved_by_torch(path, storages, written):
    """An archive as `torch.save` closes it, with only the first `written` of its storages."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, complex):
                return ("storage", float, str(int(value.real)), f"cuda:{0}", 70_000)
            return None

    pickled = io.BytesIO()
    # A layer may be named like a storage's key.
    state = {f"w{n}": complex(n) for n in range(storages)} | {str(storages): ("cpu", 3)}
    Pickler(pickled, protocol=2).dump(state)
    with zipfile.ZipFile(path, "w") as archive:
        if written is not None:
            archive.writestr("ckpt/data.pkl", pickled.getvalue())
        for n in range(written or 0):
            archive.writestr(f"ckpt/data/{n}", b"\x01")
        archive.writestr("ckpt/version", b"3\n")
    return str(path)


@pytest.mark.parametrize("written", [None, 0, 10, 299, 300])
def test_a_torch_save_that_an_exception_ended_is_cut(tmp_path, written):
    verdict = containers.check(saved_by_torch(tmp_path / "ckpt.pt", 300, written))
    assert verdict.shape is (Shape.COMPLETE if written == 300 else Shape.CUT)


def test_a_few_kilobytes_are_read_of_a_large_header(tmp_path, monkeypatch):
    path, counts, pread = write(tmp_path / "a.safetensors", safetensors(5000)), [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, n, at: counts.append(n) or pread(fd, n, at))
    assert containers.check(str(path)).shape is Shape.COMPLETE
    assert sum(counts) < 8192


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ckpt.pt", None),
        ("last.ckpt", None),
        ("ckpt_epoch_3.pth", None),
        ("checkpoint3.pt", None),
        ("checkpoint-12.pth.tar", None),
        ("checkpoint_2_9000.pt", 9000),
        ("checkpoint_best.pt", None),
        ("iter_80000.pth", 80000),
        ("model_005000.pt", 5000),
        ("ep0-ba500-rank0.pt", 500),
        ("epoch=3-step=2000-v1.ckpt", 2000),
    ],
)
def test_single_files_and_their_steps(name, step):
    assert single.claims(name)
    assert single.step_of(name) == step


def test_a_final_model_and_pieces_are_no_checkpoints(tmp_path):
    save(tmp_path, trainer_files(90) | NO_OPTIMIZER | sharded(1, 2) | {"pytorch_model.bin": ZIP})
    save(tmp_path, {"ep0-ba500-rank1.pt": ZIP, "optimizer_step5.pt": ZIP, "data/shard_1.pt": ZIP})
    assert not Reader(tmp_path).survey(at_rest=True).checkpoints


def test_only_the_state_file_is_offered_from_inside(tmp_path):
    save(tmp_path, trainer({"eval/results.txt": b"loss 1"}))
    assert Reader(tmp_path).survey().names(tmp_path) == ["checkpoint-50/trainer_state.json"]


def test_a_watched_path_may_be_a_checkpoint(tmp_path):
    folder = save(tmp_path / "checkpoint-50", trainer_files(50))
    reader = Reader(folder).survey()
    checkpoint = reader.checkpoints["checkpoint-50"]
    assert (checkpoint.status, checkpoint.path) == ("whole", str(folder))
    assert checkpoint.size_bytes == sum(map(len, trainer_files(50).values()))
    assert reader.names(folder) == ["trainer_state.json"]


def test_a_job_folder_named_like_a_step_keeps_its_log(tmp_path):
    save(tmp_path / "step1", {"pytorch_model.bin": ZIP, "training.log": b"loss 1"})
    reader = Reader(tmp_path).survey()
    assert (reader.names(tmp_path), reader.checkpoints) == (["step1/training.log"], {})


def test_a_state_file_without_its_weights_is_unseen(tmp_path):
    save(tmp_path / "checkpoint-50", {"trainer_state.json": b"{}"})
    assert only_checkpoint(tmp_path, at_rest=True).status == "unseen"


def test_a_tracker_set_back_by_hand_spoils_nothing(tmp_path):
    save(tmp_path, MEGATRON | {TRACKER: b"25"})
    os.utime(tmp_path / next(iter(MEGATRON)), (0, 1000))
    assert only_checkpoint(tmp_path, at_rest=True).status == "whole"


def test_a_healthy_save_is_writing_until_its_last_byte(tmp_path):
    reader = Reader(tmp_path)
    for name, data in trainer_files(50).items():
        for size in (0, len(data) // 2, len(data)):
            assert reader.status("checkpoint-50") in (None, "writing")
            write(tmp_path / "checkpoint-50" / name, data[:size])
            reader.survey()
    assert reader.statuses == {"checkpoint-50": ["writing", "whole"]}


def test_a_save_that_was_renamed_into_place_is_one_checkpoint(tmp_path):
    staged = save(tmp_path / "tmp-checkpoint-50", trainer_files(50))
    reader = Reader(tmp_path).survey()
    assert not reader.seen
    staged.rename(tmp_path / "checkpoint-50")
    assert reader.survey().statuses == {"checkpoint-50": ["writing", "whole"]}


@pytest.mark.parametrize("order", [list, reversed, sorted])
def test_rotation_is_never_corruption_however_slow(tmp_path, order):
    old = save(tmp_path / "checkpoint-50", trainer_files(50))
    save(tmp_path / "checkpoint-100", trainer_files(100))
    reader = Reader(tmp_path, settle_seconds=0).survey()
    for name in order(trainer_files(50)):
        (old / name).unlink()
        reader.survey()
    old.rmdir()
    assert reader.survey().statuses["checkpoint-50"] == ["whole", "deleted"]


def test_a_rotation_first_seen_half_done_is_no_corruption(tmp_path):
    old = save(tmp_path / "checkpoint-50", {"optimizer.pt": ZIP, "training_args.bin": ZIP})
    for piece in old.iterdir():
        os.utime(piece, (0, 1000))
    save(tmp_path / "checkpoint-100", trainer_files(100))
    assert Reader(tmp_path).survey(at_rest=True).status("checkpoint-50") == "deleted"


def test_the_newest_checkpoint_losing_a_shard_is_corrupt(tmp_path):
    reader = Reader(save(tmp_path, trainer(sharded(1, 2))), settle_seconds=0).survey()
    (tmp_path / "checkpoint-50/model-00002-of-00002.safetensors").unlink()
    assert reader.survey().status("checkpoint-50") == "corrupt"


def test_a_checkpoint_made_again_after_deletion_comes_back(tmp_path):
    reader = Reader(save(tmp_path, trainer({}))).survey()
    shutil.rmtree(tmp_path / "checkpoint-50")
    reader.survey()
    save(tmp_path, trainer({}))
    assert reader.survey().statuses["checkpoint-50"] == ["whole", "deleted", "whole"]


def test_a_save_cut_long_ago_is_corrupt_at_first_sight(tmp_path):
    os.utime(write(tmp_path / "ckpt.pt", ZIP[:50]), (0, 1000))
    assert only_checkpoint(tmp_path).status == "corrupt"


def test_a_save_with_no_end_marker_is_whole_once_it_is_calm(tmp_path, monkeypatch):
    reader = Reader(save(tmp_path, {"epoch_0/model.safetensors": TENSORS})).survey()
    monkeypatch.setattr(inspector, "CALM_SECONDS", 0)
    assert reader.survey().statuses == {"epoch_0": ["writing", "whole"]}


@pytest.mark.skipif(not CASES.is_dir(), reason="needs the shared cases")
def test_of_the_recorded_checkpoints_only_the_cut_ones_are_corrupt():
    sightings = Reader(CASES / "re*/*/run").follower.survey(at_rest=True)
    found = [each.checkpoint for each in sightings if hasattr(each, "checkpoint")]
    assert len(found) >= 30
    assert {Path(c.path).relative_to(CASES).parts[1] for c in found if c.status != "whole"} == {
        "hf5-kill-mid-save",
        "hf5-resume-from-cut-checkpoint",
        "llamafactory-disk-full-on-save",
    }
