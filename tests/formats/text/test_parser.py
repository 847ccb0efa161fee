"""Cuts, restarts, last lines and hostile input."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats.patterns import UserPattern
from monitor.formats.text import TextParser
from monitor.formats.text.parser import MAX_LINE_BYTES
from monitor.formats.text.reader import Reader
from monitor.model.events import Failure, Finish, Overflow
from tests.support.text_logs import (
    WIPE,
    bar,
    megatron_line,
    of_type,
    read,
    series,
    traceback,
    trainer_log,
)

CASES = Path(__file__).parents[4] / "shared" / "cases"
OVERFLOW = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: "

PIECES = [
    trainer_log(),
    trainer_log(90, every=30, stop=75, quote="'"),
    trainer_log(9000, every=3, start=3590, stop=3610),
    "".join(bar(n, 50) for n in range(30)),
    "".join(f"\n{bar(n, 4)}\x1b[A" for n in range(5)),
    "".join(bar(n // 2, 5, "Epoch 1", f"v_num=0, loss=0.{n}") for n in range(11)),
    "".join(megatron_line(step, skipped=step == 7) for step in range(1, 12)),
    "".join(megatron_line(step, prefix="55: ") for step in range(20, 28)),
    WIPE + "{'train_runtime': 4.0, 'epoch': 1.0}{'eval_loss': 0.5, 'epoch': 1.0} done\n",
    f"{OVERFLOW}64, reducing to 32.0\n{OVERFLOW}32.0, reducing to 16.0\r\n",
    "03/01 10:00:00 Epoch 1 step 5 loss 0.52 é\n03/01 10:00:09 Epoch 2 step 5 loss 0.41\n",
    "[step=20/90]\n    train/CE loss=7.1\n",
    "TrainingArguments(\nfp16=True,\n)\n",
    "Step\tLoss\n1\t0.9\n",
    traceback("ValueError: bad", "[rank1]: "),
    "".join(f"[rank{n % 3}]: 10:00:{n:02} Batch 0/{n // 3} mse 0.{n}\n" for n in range(60)),
    "".join(f'{{"step": {n}, "loss": {n}e-3}}\nsaw {n} batches\n' for n in range(45)),
    "".join(f"\x1b[1mEpoch\x1b[0m {n:3} | J {9 / n:.3f} | val_J 0.{n}\n" for n in range(1, 45)),
    "nothing of note\n\0\0",
]


def read_in_pieces(data, cuts, restore):
    return repr(read(data, cuts=cuts, restore=restore))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5), st.randoms(), st.booleans())
def test_any_cut_with_a_restart_gives_the_same_events(pieces, random, restore):
    data = "".join(pieces).encode()
    cuts = [random.randrange(len(data)) for _ in range(random.randrange(1, 40))]
    assert read_in_pieces(data, cuts, restore) == repr(read(data))


@pytest.mark.parametrize("number", range(len(PIECES)))
def test_byte_by_byte(number):
    data = PIECES[number].encode()
    assert read_in_pieces(data, range(len(data)), restore=False) == repr(read(data))


@pytest.mark.parametrize("path", sorted(CASES.glob("re*/*/run/*.log")), ids=lambda p: p.parts[-3])
def test_recorded_logs_read_the_same_in_pieces(path):
    data = path.read_bytes()
    assert read_in_pieces(data, range(0, len(data), 997), restore=True) == repr(read(data))


def test_an_envelope_may_be_cut_anywhere():
    data = b'{"log":"step 1 loss 0.5\\n","stream":"stdout","time":"2026-03-01T10:00:00Z"}\n' * 2
    assert read_in_pieces(data, range(len(data)), restore=True) == repr(read(data))


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("step 3 loss 0.4312", [(3, 0.4312)]),
        ("step 3 loss 0.43", []),
        ("step 3 loss 0.", []),
        ("step 3 loss 1", []),
        ("step 3 loss 4.3e-", []),
    ],
)
def test_a_last_number_is_judged_by_the_lines_before(last, expected):
    assert series(read("step 1 loss 0.5123\nstep 2 loss 0.4987\n" + last))[2:] == expected


def test_a_line_cut_at_a_flush_is_read_when_it_is_complete():
    parser = TextParser()
    events = parser.feed(b"step 1 loss 0.5123\nstep 2 loss 0.4987\nstep 3 loss 0.4")
    events += parser.flush() + parser.feed(b"312\n")
    assert series(events)[2:] == [(3, 0.4312)]


@pytest.mark.parametrize("number", range(len(PIECES)))
def test_a_file_reads_the_same_without_its_last_newline(number):
    text = PIECES[number].rstrip("\r\n")
    assert read(text) == read(text + "\n")


def test_a_cut_scale_is_unknown():
    (overflow,) = read(f"{OVERFLOW}65536, reducing to 327")
    assert (overflow.scale_before, overflow.scale_after) == (65536, None)


@pytest.mark.parametrize(
    "whole",
    [f"{OVERFLOW}512.0, reducing to 256.0", "{'loss': 0.5, 'learning_rate': 0.1, 'epoch': 0.1}"],
)
def test_a_provably_whole_tail_is_read_at_once_and_only_once(whole):
    parser = TextParser()
    assert parser.feed(whole[:-1].encode()) == []
    assert len(parser.feed(whole[-1:].encode())) == 1
    assert parser.feed(b"\n") + parser.flush() == []


@pytest.mark.parametrize("chunk", [1 << 18, 1 << 24])
def test_an_over_long_line_is_a_counted_skip(chunk):
    data = b"step 1 loss 0.5 " + b"x" * (2 * MAX_LINE_BYTES) + b"\nstep 2 loss 0.4\n"
    parser = TextParser()
    events = [e for at in range(0, len(data), chunk) for e in parser.feed(data[at : at + chunk])]
    assert series(events) == [(2, 0.4)]
    assert sum(parser.report().skipped.values()) == 1


def test_a_format_that_raises_costs_one_record(monkeypatch):
    def fragile(self, rows, take=Reader.take):
        return 1 / ("bad" not in rows.line().text) and take(self, rows)

    monkeypatch.setattr(Reader, "take", fragile)
    parser = TextParser()
    assert series(parser.feed(b"iter 1 loss 0.5 bad\niter 2 loss 0.4\n")) == [(2, 0.4)]
    assert parser.report().skipped == {"error in reading a line": 1}


@pytest.mark.parametrize("saved", ["{}", '{"version":0}', '{"version":2,"tail":7}', "[", "[]"])
def test_stale_state_is_refused(saved):
    with pytest.raises(ValueError, match=r"."):
        TextParser(saved=saved)


CUES = "loss step epoch iteration it/s error overflow checkpoint saving {' num_updates "
FILLERS = [
    *(" ", "1", "a", "a.", "1,", "1.", "[", "(", "{'", "'", "|", "\x1b[", "0:", "━", "-", "\\"),
    *("loss ", "[00:01<00:02, ", "1/2 [00:01<00:02, 1it/s]", "a=", "{'a': ", "Error", "[rank0]:"),
    *("1/", "{'epoch': 1.0, 'learning_rate': 1}", "srun: error: ", "step 1 loss 1 ", "/", "\t"),
]


@pytest.mark.parametrize("filler", FILLERS)
def test_hostile_lines_are_read_to_the_end(filler):
    """At this length, a regex that took quadratic time would hold up the suite for minutes."""
    junk = filler * (60_000 // len(filler))
    opened = ("", "Traceback (most recent call last):\n", "[step=1/2]\n ", "XArguments(\n")
    lines = [f"{opening}{junk}{CUES}\n" for opening in opened] + [f"{CUES}{junk}\n"]
    assert of_type(read("".join(lines) + "\n***** train metrics *****\n"), Finish)


def test_a_users_pattern_comes_before_the_formats():
    patterns = [
        UserPattern(regex=r"T(?P<step>\d+) J=(?P<loss>\S+) A=(?P<accuracy>\S+)"),
        UserPattern(regex=r"^DEBUGGING", means="nothing"),
        UserPattern(regex=r"skip -> (?P<loss_scale>\d+)", means="overflow"),
        UserPattern(regex=r"^GIVING UP", means="failure"),
    ]
    events = read("T5 J=0.5 A=0.9\nDEBUGGING step 9 loss 7.0\nskip -> 8\nGIVING UP\n", patterns)
    assert series(events) == [(5, 0.5)]
    assert series(events, "accuracy") == [(5, 0.9)]
    assert [type(event) for event in events[1:]] == [Overflow, Failure]


def test_a_patterns_cue_picks_its_lines():
    pattern = UserPattern(regex=r"T(?P<step>\d+) J=(?P<loss>\S+)", cue="J=")
    assert series(read("noise\n[rank0]: T5 J=0.5\n", [pattern])) == [(5, 0.5)]


def test_a_patterns_loss_has_its_evaluation_and_is_the_first_ranks():
    pattern = UserPattern(regex=r"step (?P<step>\d+) J=(?P<loss>\S+)")
    text = "[rank0]: step 5 J=0.5\n[rank1]: step 5 J=0.6\nstep 5 val_J=0.7\n"
    events = read(text, [pattern])
    assert (series(events), series(events, "eval_loss")) == ([(5, 0.5)], [(5, 0.7)])


@pytest.mark.parametrize("torn", ["Epo", "Epoch 2/2\n\r 25%|##| 1/4 [00:0"])
def test_a_scan_that_ends_in_a_torn_line_loses_nothing(torn):
    drawn = "".join(f"\r 25%|##| {n}/4 [00:01<00:01, 2.0it/s, loss=0.{n}]" for n in (1, 2, 3, 4))
    text = f"Epoch 1/2\n{drawn}\nEpoch 2/2\n{drawn}\n"
    parser, cut = TextParser(), text.index(torn, 1) + len(torn)
    events = parser.feed(text[:cut].encode()) + parser.flush()
    events += parser.feed(text[cut:].encode()) + parser.flush()
    assert series(events) == series(read(text))


def test_a_pattern_cannot_backtrack():
    assert read("a" * 100_000 + "!\n", [UserPattern(regex=r"^(?P<loss>(a+)+)b")]) == []


@pytest.mark.parametrize(
    ("regex", "reason"), [("(", "missing"), (r"(?<=a)(?P<loss>b)", "RE2"), ("a", "named group")]
)
def test_a_bad_pattern_is_refused_with_the_reason(regex, reason):
    with pytest.raises(ValueError, match=reason):
        UserPattern(regex=regex)
