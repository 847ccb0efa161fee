import re

from tests.support import checkpoints
from tests.support.terminal import COLOUR, Terminal, unwrapped

HEALTHY = [round(3 - step / 50, 3) for step in range(60)]
BROKEN = [*HEALTHY[:40], *["nan"] * 20]


def test_a_troubled_run_gets_its_curve_incident_and_checkpoint(trainmon, job):
    folder = job("sft", BROKEN)
    for step in (20, 50):
        files = checkpoints.trainer_files(step) | {"trainer_state.json": b"{}"}
        checkpoints.save(folder / f"checkpoint-{step}", files)
    done = trainmon("scan", "sft", cwd=folder.parent)
    assert done.returncode == 1
    curve = re.search(r"  loss +(▇.*▁!+) +3 → NaN\n  alerts +1\n", done.stdout)
    mark = curve[0].splitlines()[1].index("1")
    assert curve[0][mark - 1 : mark + 1] == "▁!"
    assert "│ step 41 loss nan" in done.stdout
    assert "Resume from sft/checkpoint-20 (40 steps back)" in done.stdout
    assert "\x1b" not in done.stdout


def test_time_lost_to_a_restart_is_shown(trainmon, tmp_path):
    steps = [*range(1, 31), *range(21, 41)]
    lines = [f"2026-03-01 10:{n:02}:00 step {step} loss 1.5\n" for n, step in enumerate(steps)]
    (tmp_path / "train.log").write_text("".join(lines))
    report = trainmon("scan", tmp_path / "train.log").stdout
    assert re.search(r"spoiled or repeated steps +10 min", report)
    assert "attempt 2" in report


def test_many_runs_get_a_table_and_only_the_troubled_a_report(trainmon, job):
    sweep = job("bad", BROKEN).parent
    for number in range(4):
        job(f"fine-{number}", HEALTHY)
    report = trainmon("scan", sweep).stdout
    header, first, *_ = report.splitlines()
    assert header.split()[:3] == ["ID", "RUN", "STATE"]
    assert first.split()[1] == "bad"
    assert "5 runs: 5 unfinished. 1 run had alerts." in report
    assert (report.count("bad"), report.count("fine-2")) == (3, 1)


def test_names_and_log_text_stay_text(job):
    folder = job("[red]:smile:\x1b]0;title\x07", HEALTHY)
    with (folder / "train.log").open("a") as log:
        log.write('Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n')
        log.write("ValueError: [/bold] [link=x]y\n")
    terminal = Terminal("scan", folder).wait()
    assert "[red]:smile:" in terminal.text
    assert "ValueError: [/bold] [link=x]y" in unwrapped(terminal.text)
    assert COLOUR.search(terminal.output)
    assert not {"\x1b", "\x07"} & set(terminal.text)


def test_a_narrow_ascii_terminal_without_colour(job):
    variables = {"NO_COLOR": "1", "PYTHONIOENCODING": "ascii"}
    terminal = Terminal("scan", job("größe", BROKEN), columns=40, env=variables).wait()
    assert terminal.process.returncode == 1
    assert terminal.raw.isascii()
    assert not COLOUR.search(terminal.output)
    assert terminal.text.count("?") == terminal.text.count("gr??e") * 2
    assert re.search(r"loss +#.*_!+", terminal.text)
    assert max(map(len, terminal.text.splitlines())) <= 40
