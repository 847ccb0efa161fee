import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer

from monitor.cli.app import app
from tests.support.daemon import COMMAND
from tests.support.terminal import refusal


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["statsu"], "Did you mean 'status'"),
        (["status", "--jsn"], "`trainmon status --help`"),
        (["watch", ".", "--port", "high"], "--port"),
        (["silence", "2h", "--kind", "x\ny"], "loss_spike"),
        (["silence", "--run", "sft"], "for how long"),
        (["silence", "2h", "--run", ""], "--run is empty"),
        (["demo", "--speed", "nan"], "above 0"),
    ],
)
def test_a_wrong_call_gets_one_line(trainmon, arguments, said):
    assert said in refusal(trainmon(*arguments))


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_lost_output_is_not_taken_for_an_alert(job, options):
    command = [*COMMAND, "scan", job("a", [2, 1]), *options]

    def scan(**streams):
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, **streams)
        return done.returncode, done.stderr

    source, inlet = os.pipe()
    os.close(source)
    with open(inlet, "w") as unread, open(os.devnull) as unwritable:
        assert scan(stdout=unread) == (141, "")
        assert scan(stdout=unwritable) == (2, "trainmon: stdout: Bad file descriptor\n")
    assert scan(preexec_fn=lambda: os.close(1)) == (0, "")


def test_a_working_folder_that_was_deleted_gets_one_line(tmp_path):
    options = {"cwd": tmp_path, "preexec_fn": tmp_path.rmdir, "capture_output": True, "text": True}
    assert "working folder" in refusal(subprocess.run([*COMMAND, "scan", "."], **options))


def test_no_arguments_list_the_commands(trainmon):
    done = trainmon()
    assert done.returncode == 2
    assert re.search(r"^  demo +Watch", done.stdout, re.MULTILINE)


def test_the_manual_names_every_command_and_flag():
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    pending = list(typer.main.get_command(app).commands.items())
    for name, command in pending:
        pending += [(f"{name} {n}", c) for n, c in getattr(command, "commands", {}).items()]
        assert f"trainmon {name}" in manual
        for flag in (o for p in command.params for o in p.opts if o.startswith("--")):
            assert re.search(rf"{flag}\b", manual), f"{name} {flag}"


def test_bash_completes_commands_flags_and_kinds(tmp_path):
    command = tmp_path / "trainmon"
    command.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    command.chmod(0o755)
    script = """
        source <(trainmon --show-completion)
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _trainmon_completion trainmon
                echo "${COMPREPLY[@]}"; }
        try trainmon doc; try trainmon status --wa; try trainmon silence --kind div
    """
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["doctor", "--watch", "divergence"], done.stderr


def test_a_json_scan_loads_nothing_for_display_or_http(trainmon, job):
    done = trainmon("scan", job("a", [2, 1]), "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert json.loads(done.stdout)["runs"]
    assert "monitor.cli.scan" in loaded
    assert not loaded & {"rich.console", "httpx", "psutil"}
    assert not loaded & {"monitor.cli.display", "monitor.cli.demo.story"}
