"""A wrong call gets one line that names the thing and the cause, and exit code 2."""

import socket

import pytest

from tests.support.daemon import trainmon
from tests.support.logs import append, megatron_line, megatron_log


def complaint(*arguments, **options):
    done = trainmon(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    [line] = done.stderr.splitlines()
    return line


def test_scan_exits_0_when_all_is_well_and_1_after_an_alert(tmp_path):
    (tmp_path / "good.log").write_text(megatron_log(1, 30))
    (tmp_path / "bad.log").write_text(megatron_log(1, 30) + megatron_line(31, loss=float("nan")))
    codes = [trainmon("scan", tmp_path / name).returncode for name in ("good.log", "bad.log")]
    assert codes == [0, 1]


def test_scanning_a_path_that_is_not_there(tmp_path):
    assert complaint("scan", tmp_path / "nope").endswith("nope: no such file or folder")


def test_a_glob_may_lie_in_a_folder_with_brackets_in_its_name(tmp_path):
    append(tmp_path / "my run [lr=0.1]/train.log", megatron_log(1, 30))
    assert trainmon("scan", tmp_path / "my run [lr=0.1]/*.log").returncode == 0
    assert "no such file" in complaint("scan", tmp_path / "my run [lr=0.1]/*.out")


def test_scanning_a_folder_with_nothing_of_use(tmp_path):
    assert "no training log" in complaint("scan", tmp_path)


def test_scanning_a_file_that_is_no_log(tmp_path):
    (tmp_path / "blob").write_bytes(bytes(range(256)) * 40)
    assert f"{tmp_path / 'blob'}: " in complaint("scan", tmp_path / "blob")


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("stal_after = 3", "unknown key `stal_after`; did you mean `stall_after`?"),
        ("[detectors.stall]\nfactr = 3", "`detectors.stall.factr`; did you mean `factor`?"),
        ("port = 'high'", "`port`"),
        ("port = ", "not valid TOML"),
    ],
)
def test_a_wrong_settings_file(tmp_path, toml, said):
    (tmp_path / "t.toml").write_text(toml)
    line = complaint("watch", tmp_path, "--config", tmp_path / "t.toml")
    assert "t.toml" in line
    assert said in line


def test_a_wrong_url_is_not_repeated(tmp_path):
    line = complaint("watch", tmp_path, "--slack", "hooks.example/T0PS3CRET", state=tmp_path)
    assert "--slack" in line
    assert "T0PS3CRET" not in line


def test_a_taken_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert str(port) in complaint("watch", tmp_path / "job", "--port", port, state=tmp_path)
