import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats import open_parser, sniff
from monitor.formats.table import MAX_ROW_BYTES, MAX_ROW_LINES
from monitor.model.files import FileKind
from tests.support.parsing import parse, series
from tests.support.scanning import run_of

PLAIN = "step,loss,lr,note\n10,2.5,0.001,a\n2000,1.25,0.0005,b\n"
LOSSES = [(10, 2.5), (2000, 1.25)]
SAVED_AS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "quoted decimal commas": 'step,loss\n10,"2,5"\n"2,000","1,250"\n',
    "steps as decimals": "step,loss\n10.000,2.500e0\n2000.000,1.25\n",
    "quoted": '"step","loss"\n"10","2.5"\n"2000","1.25"\n',
    "padded": PLAIN.replace(",", " ,   "),
    "upper case": PLAIN.upper(),
    "title rows": f"sep=,\nLoss of run 3,,,\nExported,2026-03-01 10:00:00\n\n{PLAIN}",
    "comment header": f"# {PLAIN}",
    "empty rows": PLAIN.replace("\n", "\n,,,\n\n"),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "total row": f"{PLAIN}Total,3.75,,\n",
    "total row with a sum of steps": "note,step,loss\na,10,2.5\nb,2000,1.25\nTotal,2010,3.75\n",
    "line break in a cell": PLAIN.replace(",a", ',"one,\n2,3 ""x"""'),
    "markdown": "| step | loss |\n|---|---|\n| 10 | 2.5 |\n| 2000 | 1.25 |\n",
    "tensors": "step,loss\n10,\"tensor(2.5000, device='cuda:0')\"\n2000,tensor(1.25)\n",
    "out of a total": "step,loss\n10/2000,[2.5]\n2000/2000,[1.25]\n",
    "header again": "step,loss\n10,2.5\nlr,step,loss\n0.1,2000,1.25\n",
    "header with another loss": "step,mse\n10,2.5\nstep,loss\n2000,1.25\n",
    "long": "step,tag,value\n10,train/loss,2.5\n10,lr,0.1\n2000,train/loss,1.25\n",
    "by type": "step,type,loss\n10,train,2.5\n10,eval,9.0\n2000,train,1.25\n",
    "by split": "step,split,loss\n10,train,2.5\n10,val,9.0\n2000,train,1.25\n",
    "wandb": (
        '"Step","a - train/global_step","a - train/loss","a - train/loss__MIN"\n'
        '"0","10","2.5","2"\n"1","2000","1.25","1"\n'
    ),
}


def read(text, name="history.csv"):
    data = text if isinstance(text, bytes) else text.encode()
    assert sniff(name, data, whole=True) is FileKind.TABLE
    return parse(FileKind.TABLE, name, data)


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_is_saved(way):
    assert series(read(SAVED_AS[way])[0]) == LOSSES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_table_reads_the_same_in_any_encoding(encoding):
    assert series(read(PLAIN.replace(",a", ",é!").encode(encoding))[0]) == LOSSES


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(list(SAVED_AS.values())),
    st.sampled_from(["utf-8", "utf-16"]),
    st.lists(st.integers(0, 150), max_size=8),
)
def test_any_cut_with_a_restore_gives_the_same_events(text, encoding, cuts):
    data = text.encode(encoding)
    assert parse(FileKind.TABLE, "a.csv", data, cuts) == parse(FileKind.TABLE, "a.csv", data)


def test_lightning_steps_meet_its_bar_and_epoch_means_are_no_loss():
    events, _ = read(
        "epoch,loss_epoch,loss_step,lr-Adam,step,val_loss_epoch,val_loss_step\n"
        ",,,0.1,0,,\n0,9.0,,,7,,\n1,,2.5,,49,,\n,,,,3,,8.0\n1,,,,49,3.0,\n"
    )
    assert series(events) == [(50, 2.5)]
    assert series(events, "eval_loss") == [(50, 3.0)]
    assert series(events, "learning_rate") == [(1, 0.1)]


@pytest.mark.parametrize(("first", "step"), [(49, 50), (50, 50), (1, 1), (0, 0)])
def test_a_hand_written_metrics_csv_keeps_its_steps(first, step):
    events, _ = read(f"epoch,step,train_loss\n0,{first},2.5\n", "metrics.csv")
    assert series(events) == [(step, 2.5)]


def test_keras_counts_epochs_and_no_steps():
    events, _ = read("epoch,accuracy,loss,val_loss\n0,0.5,nan,NA\n1,0.6,0.8,0.9\n")
    assert str(series(events)) == "[(None, nan), (None, 0.8)]"
    second = {cell.name: cell.value for cell in events if cell.epoch == 1}
    assert second == {"epoch": 1, "accuracy": 0.6, "loss": 0.8, "eval_loss": 0.9}


def test_a_long_table_may_count_epochs():
    events, _ = read("epoch,metric,value\n1,train_loss,2.5\n1,val_loss,3\n2,train_loss,1.5\n")
    assert [(cell.epoch, cell.value) for cell in events if cell.name == "loss"] == [
        (1, 2.5),
        (2, 1.5),
    ]


def test_of_several_losses_with_no_total_the_first_is_the_loss():
    events, _ = read("   epoch, train/box_loss, train/cls_loss, val/box_loss\n  1, 1.5, 2.5, 3.5\n")
    assert [cell.name for cell in events] == ["epoch", "loss", "train/cls_loss", "eval_loss"]
    assert series(events) == [(None, 1.5)]


@pytest.mark.parametrize("counter", ["iter", "batch"])
def test_counters_that_start_again_each_epoch_add_up(tmp_path, counter):
    table = f"epoch,{counter},loss\n1,1,4\n1,2,3\n2,1,2\n2,2,1\n"
    assert run_of(tmp_path, {"loss.csv": table})["loss"] == {1: 4, 2: 3, 3: 2, 4: 1}


def test_a_steps_rows_are_joined_so_that_batches_stay_long():
    rows = "".join(f"{step},0.1,\n{step},,2.5\n" for step in (1, 2, 3))
    [batch] = open_parser(FileKind.TABLE, "a.csv", []).feed(f"step,lr,loss\n{rows}".encode())
    assert batch.metrics == {"learning_rate": [0.1] * 3, "loss": [2.5] * 3}
    assert batch.lines[1:][0] == "step=2 loss=2.5 learning_rate=0.1"


def test_a_long_table_reads_the_same_by_columns_as_row_by_row():
    rows = [f"{1.7e9 + n},{n // 300}.5,{n % 300},{1 / (n + 1):.5f},\n" for n in range(1200)]
    rows[700], rows[900] = "1700000700,2,100,nan,0.5\n", "1700000900,3,0,oops,\n"
    table = "".join(["timestamp,epoch,step,loss,val_loss\n", *rows])
    plain, quoted = read(table), read(table.replace(",\n", ',""\n'))
    assert len(series(plain[0])) == 1199
    assert repr(plain) == repr(quoted)


def test_padded_cells_and_a_constant_word_read_the_same_by_columns():
    table = "step, run, loss, acc\n" + "".join(f"{n:4}, one, {n}.5, {n}%\n" for n in range(40))
    expected = [(n, n + 0.5) for n in range(40)]
    assert series(read(table)[0]) == series(read(table.replace("%", ""))[0]) == expected
    assert series(read(table)[0], "acc") == [(n, n) for n in range(40)]


@pytest.mark.parametrize(
    ("name", "metric"),
    [("val_log.csv", "eval_loss"), ("train_val.csv", "loss"), ("test_run.csv", "loss")],
)
def test_a_table_of_evaluations_is_known_by_its_name(name, metric):
    assert series(read(PLAIN, name)[0], metric) == LOSSES


@pytest.mark.parametrize(
    ("header", "doubt"),
    [
        ("iter,mse,val_mse", None),
        ("Schritt,Verlust,val_loss", None),
        ("iter,l_pix,val_loss", "loss_guessed"),
    ],
)
def test_a_loss_may_have_another_name(tmp_path, header, doubt):
    run = run_of(tmp_path, {"curve.csv": f"{header}\n1,2.5,\n2,1.5,3.5\n"})
    assert (run["loss"], run["eval_loss"], run["doubt"]) == ({1: 2.5, 2: 1.5}, {2: 3.5}, doubt)


def test_episodes_are_steps_and_the_return_is_also_the_reward():
    events, _ = read("episode,avg_return\n1,4.5\n2,6.5\n")
    assert series(events, "reward") == series(events, "avg_return") == [(1, 4.5), (2, 6.5)]


def test_tensorboards_download_is_named_by_its_file():
    events, _ = read("Wall time,Step,Value\n1700000000.5,10,2.5\n", "run-a-tag-train_loss.csv")
    assert (series(events), events[0].at) == ([(10, 2.5)], 1700000000)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ('20,"1,234"', "comma may be decimal or thousands"),
        ("20,1,5", "more cells than the header"),
        ("20,#DIV/0!", "not a number"),
        ("-20,1", "no step"),
        ("1e99,1", "no step"),
        ("20," + "1" * MAX_ROW_BYTES, "row too long"),
        ('20,"open' + "\nx" * (MAX_ROW_LINES - 1), "quote never closed"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_row_is_skipped_with_a_note_and_the_rest_is_read(row, reason):
    events, report = parse(FileKind.TABLE, "a.csv", f"step,loss\n10,3\n{row}\n30,2\n".encode())
    assert series(events) == [(10, 3), (30, 2)]
    assert report.skipped == {reason: 1}
    assert reason in report.notes[0].text


def test_a_time_that_could_be_either_day_is_left_out_with_a_note():
    events, report = read("timestamp,step,loss\n01/02/2026,1,3\n1970/01/02 00:00:05,2,2\n")
    assert [event.at for event in events] == [None, 86405]
    assert "01/02/2026" in report.notes[0].text


def test_of_runs_side_by_side_the_first_is_read_and_the_note_names_the_rest():
    events, report = read("Step,one - loss,two - loss\n1,2.5,9\n2,,8\n")
    assert series(events) == [(1, 2.5)]
    assert "two" in report.notes[0].text


def test_a_half_written_row_waits_even_through_a_flush():
    parser = open_parser(FileKind.TABLE, "a.csv", [])
    assert parser.feed(b"step,loss,lr\n10,2.") + parser.flush() == []
    assert series(parser.feed(b"75,0.1\n")) == [(10, 2.75)]


@pytest.mark.parametrize("cuts", [(), (3,), (0, 11, 12)])
def test_a_file_taken_for_a_log_while_empty_may_prove_a_table(cuts):
    assert sniff("training.log", b"", whole=False) is FileKind.LOG
    events, report = parse(FileKind.LOG, "training.log", PLAIN.encode(), cuts)
    assert (series(events), report.formats) == (LOSSES, ["csv"])


def test_stale_state_is_refused():
    with pytest.raises(ValueError, match="is_table"):
        open_parser(FileKind.TABLE, "a.csv", [], '{"version": 0}')


@pytest.mark.parametrize(
    "header",
    [
        "total/steps,rollout/return",
        "misc/total_timesteps,eprewmean",
        "steps,mean 100 episode reward",
        "Episode,Avg prey reward",
    ],
)
def test_an_rl_loggers_table_gives_the_reward(tmp_path, header):
    run = run_of(tmp_path, {"progress.csv": f"{header}\n100,-5.5\n200,-3.5\n"})
    assert (run["step"], run["metrics"]["reward"]["last"]) == (200, -3.5)


def printed_table(steps):
    return "".join(f"{step},{9 / step:.3f},0.5\n" for step in steps)


ERROR = (
    "Traceback (most recent call last):\n"
    '  File "train.py", line 3, in <module>\n    fit(1, 2, 3, 4)\nValueError: bad batch\n'
)


@pytest.mark.parametrize(("steps_after", "state"), [([], "failed"), (range(30, 50), "unfinished")])
def test_a_job_that_prints_a_table_may_print_its_error_too(tmp_path, steps_after, state):
    log = "step,loss,acc\n" + printed_table(range(1, 30)) + ERROR + printed_table(steps_after)
    run = run_of(tmp_path, {"slurm-7001.out": log})
    assert (run["state"], len(run["loss"])) == (state, 29 + len(steps_after))


def test_frames_count_the_steps_of_a_table_of_rewards(tmp_path):
    rows = "".join(f"{5000 * n},{n}.5,0.9,0.{n},3.1\n" for n in range(1, 6))
    run = run_of(tmp_path, {"scores.txt": "Frame,Reward,Epsilon,Loss,Q\n" + rows})
    assert (run["step"], run["metrics"]["reward"]["count"]) == (25000, 5)


def test_a_stopwatch_column_times_the_steps(tmp_path):
    rows = "".join(f"{10 * n},{9 / n:.3f},{20.0 * n}\n" for n in range(1, 40))
    run = run_of(tmp_path, {"metrics.csv": "step,loss,elapsed\n" + rows})
    assert run["seconds_per_step"] == 2


def test_a_row_of_totals_below_the_epochs_is_no_reading(tmp_path):
    table = "run,epoch,loss\n7,1,0.9\n7,2,0.8\n7,all,0.85\n"
    assert run_of(tmp_path, {"history.csv": table})["loss"] == [0.9, 0.8]


def test_semicolons_say_that_a_comma_is_decimal_and_a_point_groups(tmp_path):
    run = run_of(tmp_path, {"metrics.csv": "step;loss;tokens\n1;2,125;4.096\n2;1,5;8.192\n"})
    assert (run["loss"], run["metrics"]["tokens"]["last"]) == ({1: 2.125, 2: 1.5}, 8192)


def test_an_error_between_the_rows_outlasts_a_restart_and_keeps_no_secret(stage):
    secret = "hf_" + "a1B2" * 9
    opening, last_line = ERROR.replace("fit(1,", f'fit(token="{secret}",').split("ValueError")
    stage.write("slurm-7001.out", "step,loss,acc\n" + printed_table(range(1, 30)) + opening)
    stage.up().wait(1).save().down().up().write("slurm-7001.out", f"ValueError{last_line}").wait(60)
    assert stage.sent() == ["crash"]
    assert not any(secret.encode() in f.read_bytes() for f in stage.folder.parent.glob("runs.db*"))
