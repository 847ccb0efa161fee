"""Each limit of docs/limits.md, and what has none, under a cap on memory and CPU time.

The caps are many times what these scans need, and a small part of what quadratic work would.
"""

import gzip
import json
import resource
import subprocess
import sys

import pytest

from fuzz import samples
from monitor.formats import MAX_DOCUMENT_BYTES
from monitor.formats.documents.syntax import MAX_CONFIG_CHARS
from monitor.formats.text.parser import MAX_LINE_BYTES
from monitor.sources.reading.gunzip import FREE_EXPANSION_BYTES
from monitor.store.series.metrics import MAX_METRICS, MAX_NAME_LENGTH
from tests.support.daemon import COMMAND, environment
from tests.support.logs import TRACEBACK, megatron_line, megatron_log, trainer_state, write_tree

MEMORY_BYTES = 400 * 2**20
CPU_SECONDS = 20
LONG = 200_000
SHARES = 4
"""Scans that share the formats, so that each stays far below the cap."""

YAML = "learning_rate: 1e-4\nmax_steps: 10\nsave_steps: 5\n"
TOML = "learning_rate = 1e-4\nmax_steps = 10\n"
JSON = '{"learning_rate": 1e-4, "max_steps": 10, "a": '
STATE = '{"global_step": 1, "log_history": ['


def _cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def capped(*command, text=None):
    done = subprocess.run(
        command, input=text, preexec_fn=_cap, env=environment(), capture_output=True, text=True
    )
    assert done.returncode in (0, 1), f"exit {done.returncode}: {done.stderr[-2000:]}"
    assert "Traceback" not in done.stderr, done.stderr[-2000:]
    return done


def scan(folder, files, *options):
    """The runs by name, and the warnings. A healthy run lies beside the files and must be read."""
    write_tree(folder, {"a-healthy/train.log": megatron_log(1, 20, seed=9)} | files)
    done = capped(*COMMAND, "scan", folder, "--json", *options)
    runs = {run["name"]: run for run in json.loads(done.stdout)["runs"]}
    assert runs.pop("a-healthy")["metrics"]["loss"]["count"] == 20
    return runs, done.stderr.splitlines()


def notes(run):
    return " ".join(note["text"] for note in run["notes"])


def long_run_of(text):
    return text * (LONG // len(text))


def test_an_endless_line_is_a_counted_skip(tmp_path):
    endless = gzip.compress(b"loss " * (MAX_LINE_BYTES // 5)) * 50
    log = gzip.compress(megatron_log(1, 400).encode()) + endless
    log += gzip.compress(f"\n{megatron_line(401)}".encode())
    runs, _ = scan(tmp_path, {"job/train.log.gz": log})
    assert runs["job"]["metrics"]["loss"]["count"] == 401
    assert "passed over 1: line longer than 4 MiB" in notes(runs["job"])


def test_a_gz_bomb_is_refused_and_what_came_before_is_kept(tmp_path):
    member = gzip.compress((b"x" * 1023 + b"\n") * 4096)
    members = 100 * FREE_EXPANSION_BYTES // (4 * 2**20)
    log = gzip.compress(megatron_log(1, 400).encode()) + member * members
    runs, warnings = scan(tmp_path, {"job/train.log.gz": log})
    assert runs["job"]["step"] == 400
    [warning] = warnings
    assert "train.log.gz: expands more than 200 times" in warning


def test_each_document_past_a_limit_is_refused_by_name(tmp_path):
    wide = "{" + ", ".join(f"k{n}: 1" for n in range(20_000)) + "}"
    tenfold = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(20))
    documents = {
        "big.yaml": (YAML + "a: " + "x" * MAX_CONFIG_CHARS, "1 MiB limit"),
        "big.toml": (TOML + f"a = '{'x' * MAX_CONFIG_CHARS}'", "1 MiB limit"),
        "big.json": (JSON + f'"{"x" * MAX_CONFIG_CHARS}"}}', "1 MiB limit"),
        "deep.yaml": (YAML + "a:\n" + long_run_of("- "), "nested too deeply"),
        "deep.toml": (TOML + "a = " + long_run_of("["), "nested too deeply"),
        "deep.json": (JSON + long_run_of("["), "nested too deeply"),
        "dotted.toml": (TOML + long_run_of("a.") + "a = 1", "nested too deeply"),
        "laughs.yaml": (YAML + "a0: &a0 ha\n" + tenfold, "aliases expand"),
        "copies.yaml": (f"{YAML}a: &a {wide}\nlog_history: [{long_run_of('*a,')}]", "aliases"),
        "huge/trainer_state.json": (STATE.ljust(MAX_DOCUMENT_BYTES) + "]}", "larger than"),
        "objects/trainer_state.json": (STATE + "{}," * 10**7 + "{}]}", "1,000,000 objects"),
        "values/trainer_state.json": (STATE + ".5," * 10**7 + "1]}", "5,000,000 values"),
        "lines/trainer_state.json": (STATE + "\n" * 10**7 + "]}", "5,000,000 lines"),
    }
    _, warnings = scan(tmp_path, {f"job/{name}": text for name, (text, _) in documents.items()})
    for name, (_, cause) in documents.items():
        assert [line for line in warnings if f"{name}: " in line and cause in line], name


def test_a_long_history_in_a_state_file_is_read_whole(tmp_path):
    runs, _ = scan(tmp_path, {"job/trainer_state.json": trainer_state(50_000, 60_000, every=1)})
    assert runs["job"]["metrics"]["loss"]["count"] == 50_000


def test_metric_names_past_the_limit_are_counted_and_the_loss_goes_on(tmp_path):
    names = ["x" * (MAX_NAME_LENGTH + 1), *(f"m{n}" for n in range(3 * MAX_METRICS))]
    rows = [{"step": step, "loss": 1.5, name: 1} for step, name in enumerate(names, 1)]
    runs, _ = scan(tmp_path, {"job/trainer_state.json": json.dumps({"log_history": rows})})
    metrics = runs["job"]["metrics"]
    assert len(metrics) == MAX_METRICS + 1
    assert metrics["loss"]["count"] == len(rows)
    assert f"skipped: {len(names) - MAX_METRICS}" in notes(runs["job"])


def test_files_past_the_limit_are_skipped_with_a_warning(tmp_path):
    config = write_tree(tmp_path, {"limits.toml": "[follow]\nmax_files = 10\n"}) / "limits.toml"
    jobs = {f"many/jobs/slurm-{n}.out": megatron_log(1, 3, seed=n) for n in range(3000)}
    runs, [warning] = scan(tmp_path / "watched", jobs, "--config", config)
    assert len(runs) == 9
    assert "past the limit of 10 (max_files)" in warning


def test_a_data_set_does_not_crowd_out_the_log_beside_it(tmp_path):
    data = {f"job/sample-{n}.txt": "step 1 loss 2.5\n" for n in range(2500)}
    runs, _ = scan(tmp_path, data | {"job/train.log": megatron_log(1, 5)})
    assert [run["files"] for run in runs.values()] == [[f"{tmp_path.name}/job/train.log"]]


def test_launches_and_their_alerts_have_no_limit(tmp_path):
    launch = "[before the start of training step]\n" + megatron_log(1, 3) + TRACEBACK
    runs, _ = scan(tmp_path, {"job/train.log": launch * 1000})
    assert runs["job"]["attempt"] == 1000
    assert "1000 launches" in str(runs["job"]["alerts"])


def test_checkpoints_have_no_limit(tmp_path):
    save = "successfully saved checkpoint at iteration {} to /ckpt\n"
    log = "".join(megatron_line(n, 9999) + save.format(n) for n in range(1, 2001))
    runs, _ = scan(tmp_path, {"job/train.log": log})
    assert len(runs["job"]["checkpoints"]) == 2000


def test_ranks_have_no_limit(tmp_path):
    runs, _ = scan(tmp_path, {f"job/rank{n}.log": megatron_log(1, 3, seed=3) for n in range(256)})
    assert len(runs["job"]["files"]) == 256


@pytest.mark.parametrize("share", range(SHARES))
def test_no_long_line_takes_quadratic_time(tmp_path, share):
    """Each format's lines, drawn out in the middle with what their regexes repeat over."""
    fillers = (" ", "1", "1,", "a.", "[", "{'", "| ", "loss: ", "[00:00, ", "\\", "\x1b[", "(a=")
    files = {}
    for number, log in list(enumerate(samples.LOGS))[share::SHARES]:
        line = log.splitlines()[-1]
        hostile = "".join(
            line[:place] + long_run_of(filler) + line[place:] + "\n"
            for shift, filler in enumerate(fillers)
            for place in [len(line) * ((shift + number) % len(fillers)) // len(fillers)]
        )
        files[f"job-{number}/train.log"] = f"{log}\n{hostile}{TRACEBACK}"
    runs, _ = scan(tmp_path, files)
    assert {f"{name}/train.log" for name in runs if runs[name]["state"] == "failed"} == set(files)
    assert not [run["name"] for run in runs.values() if "error in reading" in notes(run)]


def test_a_deeply_nested_record_takes_linear_time(tmp_path):
    nested = '{"step": 2, "loss": 1.4, "a": ' + '{"a": ' * LONG + "1" + "}" * LONG + "}"
    runs, _ = scan(tmp_path, {"job/log.jsonl": f'{{"step": 1, "loss": 1.5}}\n{nested}\n'})
    assert runs["job"]["metrics"]["loss"]["count"] == 2


def test_a_pasted_config_with_a_long_gap_takes_linear_time(tmp_path):
    pasted = "| max_steps: 9\n| learning_rate: 0.1\n|" + " " * 4 * LONG + "#"
    runs, _ = scan(tmp_path, {"pasted/config.yaml": pasted})
    assert not runs


def test_a_users_pattern_cannot_backtrack_while_a_file_is_identified(tmp_path):
    config = "[[pattern]]\nregex = '^(a+)+ (?P<step>\\d+) (?P<loss>\\S+)'\n"
    config_path = write_tree(tmp_path, {"patterns.toml": config}) / "patterns.toml"
    files = {"job/values": "a" * 300 + "\na 1 2.5\na 2 2.4\n"}
    runs, _ = scan(tmp_path / "watched", files, "--config", config_path)
    assert [run["step"] for run in runs.values()] == [2]


def test_masking_secrets_takes_linear_time():
    """Called directly, since a scan cuts most lines short before they are masked."""
    repeats = ("token ", "token=", "://a:", "eyJaaaaaaaa.", " sk-a", 'password "', "a", "1", "${a")
    lines = [lead + long_run_of(text) for lead in ("", "token=", "api_key ") for text in repeats]
    script = "import sys, monitor.model.secrets as s; print(*map(s.mask, sys.stdin), sep='')"
    secret = "hf_" + "Z" * 30
    done = capped(sys.executable, "-c", script, text="".join(f"{x} {secret}\n" for x in lines))
    assert len(done.stdout.strip().splitlines()) == len(lines)
    assert secret not in done.stdout


def test_the_longest_paths_are_sorted_into_runs(tmp_path):
    pieces = (".log", "1_", "rank0-", "run-", "2026-01-01", "_train")
    names = ["x" + piece * (250 // len(piece)) for piece in pieces]
    files = {f"{name}/" * 12 + f"{name}.out": megatron_log(1, 5) for name in names}
    runs, _ = scan(tmp_path, files)
    assert [run["step"] for run in runs.values()] == [5] * len(pieces)
