import re
import tomllib
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from monitor.model.errors import TrainmonError
from monitor.settings import Settings, load_settings

EXAMPLE = Path(__file__).parents[1] / "config.example.toml"


def keys_of(model):
    for name, field in model.model_fields.items():
        yield name
        for inner in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from keys_of(inner)


def test_the_example_file_holds_the_defaults():
    assert load_settings(EXAMPLE).model_dump() == load_settings().model_dump()


def test_the_example_file_names_every_key():
    named = {
        word
        for line in re.findall(r"(?m)^(?:# )?(\[.*\]|\w+ =)", EXAMPLE.read_text())
        for word in re.findall(r"\w+", line)
    }
    assert set(keys_of(Settings)) <= named


def test_what_the_example_file_comments_out_is_valid_too(tmp_path):
    text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", EXAMPLE.read_text())
    (tmp_path / "all.toml").write_text(text)
    settings = load_settings(tmp_path / "all.toml")
    assert len(settings.notify.channel) == len(tomllib.loads(text)["notify"]["channel"]) > 3
    assert not settings.tuning_for("grpo-1").loss_spike.enabled
    assert settings.tuning_for("sft-1").loss_spike.enabled


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "t.toml").write_text("port = 1\nhost = 'file'\ndb = 'file'\n[follow]\npoll = true")
    monkeypatch.setenv("TRAINMON_CONFIG", str(tmp_path / "t.toml"))
    monkeypatch.setenv("TRAINMON_PORT", "2")
    monkeypatch.setenv("TRAINMON_HOST", "variable")
    monkeypatch.setenv("TRAINMON_FOLLOW__MAX_FILES", "7")
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.host, settings.db) == (3, "variable", "file")
    assert (settings.follow.poll, settings.follow.max_files) == (True, 7)


def test_a_variable_holds_several_urls(monkeypatch):
    monkeypatch.setenv("TRAINMON_WEBHOOK", "http://127.0.0.1:1/a http://127.0.0.1:1/b")
    assert len(load_settings().notify.channel) == 2
    assert len(load_settings(webhook=["http://127.0.0.1:1/c"]).notify.channel) == 1


def test_a_variable_beats_the_files_short_name_for_its_key(tmp_path, monkeypatch):
    (tmp_path / "t.toml").write_text("poll = true\nstall_after = 600")
    monkeypatch.setenv("TRAINMON_FOLLOW__POLL", "false")
    monkeypatch.setenv("TRAINMON_DETECTORS__STALL__AFTER", "5")
    settings = load_settings(tmp_path / "t.toml")
    assert (settings.follow.poll, settings.tuning_for("any").stall.after) == (False, 5)


@pytest.mark.parametrize(
    ("variable", "paths"), [("", ["my runs"]), ("2026", ["2026"]), ("a b:c", ["a b", "c"])]
)
def test_one_path_needs_no_list(tmp_path, monkeypatch, variable, paths):
    (tmp_path / "t.toml").write_text("paths = 'my runs'")
    monkeypatch.setenv("TRAINMON_PATHS", variable)
    assert load_settings(tmp_path / "t.toml").watched(None) == paths


@pytest.mark.parametrize(
    ("toml", "variable", "origin"),
    [("max_files = 0", "1", "t.toml"), ("max_files = 1", "soon", "TRAINMON_FOLLOW__HOLE_SECONDS")],
)
def test_a_mistake_in_a_section_is_laid_at_the_right_door(
    tmp_path, monkeypatch, toml, variable, origin
):
    (tmp_path / "t.toml").write_text(f"[follow]\n{toml}")
    monkeypatch.setenv("TRAINMON_FOLLOW__HOLE_SECONDS", variable)
    with pytest.raises(TrainmonError, match=f"{origin}: "):
        load_settings(tmp_path / "t.toml")


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("TRAINMON_STALL_AFTER", "soon")
    with pytest.raises(TrainmonError, match="TRAINMON_STALL_AFTER"):
        load_settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "t.toml").write_bytes("port = 9\r\nstall_after = 5\r\n".encode(encoding))
    settings = load_settings(tmp_path / "t.toml")
    assert (settings.port, settings.tuning_for("any").stall.after) == (9, 5)
