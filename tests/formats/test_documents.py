import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats import (
    HEAD_BYTES,
    MAX_DOCUMENT_BYTES,
    HalfWritten,
    Unreadable,
    parse_document,
    sniff,
)
from monitor.formats.documents.syntax import MAX_CONFIG_CHARS, MAX_NESTING
from monitor.model.config import RunConfig
from monitor.model.events import Finish, Progress, Saved
from monitor.model.files import FileKind
from tests.support.parsing import series

CONFIG = RunConfig(max_steps=200, learning_rate=2e-4, precision="bf16")
SYNTAXES = {
    "json": '{\n  "max_steps": 200,\n  "optim": {\n    "lr": 2e-4\n  },\n  "bf16": true\n}\n',
    "yaml": "max_steps: 200\noptim:\n  lr: 2e-4\nbf16: true\n",
    "toml": "max_steps = 200\nbf16 = true\n[optim]\nlr = 2e-4\n",
}


def each_line(shape):
    return lambda text: "".join(
        shape.format(line=line, number=number) for number, line in enumerate(text.splitlines(), 1)
    )


HANDED_OVER = {
    "as it is": lambda text: text,
    "title": lambda text: f"my_config.txt\n\n{text}",
    "title with a colon": lambda text: f"Settings of the run:\n{text}",
    "comment": lambda text: f"# café\n{text}",
    "table bars": each_line("| {line} | |\n"),
    "table bars and numbers": each_line("| {number} | {line} |\n"),
    "line numbers": each_line("{number}\t{line}\n"),
    "fence": lambda text: f"Here it is.\n```text\n{text}```\nAny ideas?\n",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "curly quotes": lambda text: text.replace(' "', " “").replace('":', "”:"),
    "upper-case keys": lambda text: text.replace("max_steps", "MAX_STEPS"),
}


def state(**changes):
    history = [
        {"epoch": 0.1, "loss": 2.5, "grad_norm": math.inf, "step": 10},
        {"epoch": 0.2, "loss": math.nan, "learning_rate": 1e-5, "step": 20},
        {"epoch": 0.2, "eval_loss": 2.0, "eval_runtime": 3.0, "step": 20},
    ]
    whole = {"global_step": 25, "log_history": history, "logging_steps": 10, "max_steps": 100}
    return whole | changes


def config_in(name, data):
    [configured] = parse_document(name, data)
    return configured.config


def parse_state(document):
    return parse_document("trainer_state.json", json.dumps(document, indent=2).encode())


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("way", HANDED_OVER)
def test_a_config_reads_the_same_however_it_is_handed_over(syntax, way):
    data = HANDED_OVER[way](SYNTAXES[syntax]).encode()
    assert sniff("pasted.txt", data, whole=True) is FileKind.DOCUMENT
    assert config_in("pasted.txt", data) == CONFIG


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_a_config_reads_the_same_in_any_encoding(encoding):
    data = f"note: café au lait\n{SYNTAXES['yaml']}".encode(encoding)
    assert config_in("a.yaml", data) == CONFIG


@pytest.mark.parametrize(
    "text",
    [
        '{"max_steps": 200, // planned\n "url": "a//b", /* peak */ "lr": 2e-4, "bf16": True,}',
        "{'max_steps': 200, 'lr': 0.0002, 'bf16': True, 'resume': None}",
        "base: &base {lr: 2e-4, max_steps: 200}\ntrain:\n  <<: *base\n  bf16: yes\n",
        "!!python/object:argparse.Namespace\nmax_steps: 200\nlr: 0.0002\nbf16: true\n",
    ],
)
def test_looser_spellings_are_read(text):
    assert config_in("a", text.encode()) == CONFIG


def test_a_yaml_tag_runs_nothing(tmp_path):
    made = tmp_path / "made"
    text = f"lr: 0.1\nhook: !!python/object/apply:os.mkdir ['{made}']\n"
    assert config_in("a.yaml", text.encode()) == RunConfig(learning_rate=0.1)
    assert not made.exists()


def test_trainer_state_gives_config_readings_and_progress():
    events = parse_state(state(best_model_checkpoint="out\\checkpoint-20"))
    assert events[0].config == RunConfig(max_steps=100, logging_steps=10)
    assert events[0].settings["global_step"] == 25
    assert str(series(events)) == "[(10, 2.5), (20, nan)]"
    assert series(events, "grad_norm") == [(10, math.inf)]
    assert series(events, "eval_loss") == [(20, 2.0)]
    assert (events[-2].step, events[-1].counter) == (20, 25)
    assert [type(event) for event in events[-2:]] == [Saved, Progress]


def test_the_closing_summary_is_a_finish_and_no_loss():
    document = state()
    document["log_history"].append({"train_loss": 9.0, "train_runtime": 5.0, "step": 25})
    events = parse_state(document)
    assert isinstance(events[-1], Finish)
    assert len(series(events)) == 2


def test_an_ending_that_training_went_on_from_is_no_finish():
    document = state()
    document["log_history"].append({"train_loss": 9.0, "train_runtime": 5.0, "step": 20})
    assert isinstance(parse_state(document)[-1], Progress)


def test_the_last_planned_step_is_a_finish():
    assert isinstance(parse_state(state(global_step=100))[-1], Finish)


def test_a_logging_interval_that_the_history_belies_is_unknown():
    assert parse_state(state(logging_steps=500))[0].config.logging_steps is None


def test_a_history_saved_on_its_own_is_read():
    data = json.dumps(state()["log_history"], indent=1).encode()
    assert sniff("history.json", data, whole=True) is FileKind.DOCUMENT
    assert series(parse_document("history.json", data), "eval_loss") == [(20, 2.0)]


def test_a_state_cut_anywhere_is_half_written():
    data = json.dumps(state(), indent=2).encode()
    for size in range(len(data)):
        with pytest.raises(HalfWritten, match=r"^state\.json: "):
            parse_document("state.json", data[:size])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('title\n{\n"lr": 1\n"max_steps": 2}', "line 4 is not valid JSON"),
        ("lr: 1\n  x: 2\nmax_steps: 2\n", "line 2 is not valid YAML"),
        ("lr = 1\nlr = 2\n\n", "not valid TOML"),
        ("just words", "not JSON, YAML or TOML"),
        ('{"log_history": 3}', "log_history is not a list"),
        ('{"a":' * 50_000 + "1" + "}" * 50_000, "nested too deeply"),
        ("a: " + "[" * MAX_NESTING + "]" * MAX_NESTING, "nested too deeply"),
        ("a = " + "[" * 50_000 + "]" * 50_000, "nested too deeply"),
        ("a: &a [*a]\n", "recursive"),
        ("a: " + "x" * MAX_CONFIG_CHARS, "1 MiB limit"),
        ('{"a": "' + "x" * MAX_CONFIG_CHARS + '"}', "1 MiB limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_file_and_the_cause(text, cause):
    with pytest.raises(Unreadable, match=f"^a.cfg: .*{cause}"):
        parse_document("a.cfg", text.encode())


def test_a_document_past_the_size_limit_is_refused():
    with pytest.raises(Unreadable, match="64 MiB limit"):
        parse_document("a.json", bytes(MAX_DOCUMENT_BYTES + 1))


def test_aliases_are_followed_until_they_multiply_past_the_limit():
    levels = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 30)}]" for n in range(30)]
    few, many = ("\n".join(["k0: &k0 0.1", "lr: *k0", *levels[:n]]).encode() for n in (3, 30))
    assert parse_document("a.yaml", few)[0].config.learning_rate == 0.1
    with pytest.raises(Unreadable, match="aliases expand past the 4 MiB limit"):
        parse_document("a.yaml", many)


@pytest.mark.parametrize("text", ['{"model_type": "gpt2"}', "[]", "name: ci\n", "# to do\n"])
def test_a_document_about_something_else_gives_nothing(text):
    assert parse_document("a", text.encode()) == []


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([*SYNTAXES.values(), json.dumps(state())]),
    st.integers(0, 300),
    st.text("{}[]\"':=,\n \\&*!|-#u0e9\0é", max_size=6),
)
def test_damage_gives_events_or_a_one_line_refusal(text, place, damage):
    place %= len(text)
    try:
        outcome = parse_document("a", (text[:place] + damage + text[place + 1 :]).encode())
    except (HalfWritten, Unreadable) as error:
        outcome = str(error).splitlines()
        assert len(outcome) == 1
    assert isinstance(outcome, list)


COLUMNS = {"loss": [0.9, 0.8], "val_loss": [1.0]}
RECORDS = [{"loss": 0.9, "val_loss": 1.0}, {"loss": 0.8}]
HISTORIES = {
    "a list for each metric": COLUMNS,
    "beside a note": COLUMNS | {"best": 1},
    "by split": {"train": {"loss": [0.9, 0.8]}, "val": {"loss": [1.0]}},
    "beside the settings": {"lr": 0.1, "epochs": 2, "history": COLUMNS},
    "records under a key": {"lr": 0.1, "epochs": RECORDS},
    "nested records": [{"train": {"loss": 0.9}, "val": {"loss": 1.0}}, {"train": {"loss": 0.8}}],
    "numbered records": dict(enumerate(RECORDS)),
    "with a split": [{"loss": 0.9, "split": "train"}, {"loss": 1, "split": "val"}, {"loss": 0.8}],
    "longer than the sample": COLUMNS | {"accuracy": [0.123456] * 9000},
}


@pytest.mark.parametrize("shape", HISTORIES)
def test_a_history_reads_the_same_in_any_shape(shape):
    data = json.dumps(HISTORIES[shape]).encode()
    assert sniff("history.json", data[:HEAD_BYTES], whole=True) is FileKind.DOCUMENT
    events = parse_document("history.json", data)
    assert series(events) == [(None, 0.9), (None, 0.8)]
    assert series(events, "eval_loss") == [(None, 1.0)]


def test_a_key_has_one_name_throughout_a_history():
    entries = [{"train/loss": 2.5}, {"avg_aux_loss": 9}, {"eval_a_loss": 3}, {"eval_valid_loss": 8}]
    events = parse_document("a.json", json.dumps([e | {"step": 1} for e in entries]).encode())
    assert (series(events), series(events, "eval_loss")) == ([(1, 2.5)], [(1, 3)])


def test_a_configs_schedule_is_no_history():
    stages = [{"epochs": 2, "lr": 0.1}, {"epochs": 3, "lr": 0.01}]
    config = {"max_steps": 9, "stages": stages, "decay": {"steps": [3, 6], "lr": [0.1, 0.01]}}
    assert config_in("a.json", json.dumps(config).encode()).max_steps == 9


def test_a_history_counts_episodes_and_epochs_as_a_table_does():
    by_episode = parse_document("a.json", b'[{"episode": 7, "reward": 1.5}]')
    assert series(by_episode, "reward") == [(7, 1.5)]
    assert parse_document("a.json", b'[{"epoch": 7, "loss": 1.5}]')[0].epochs == [7]


def test_a_list_of_records_follows_the_global_step():
    data = json.dumps([{"_step": 0, "train/global_step": 10, "loss": 0.9}]).encode()
    assert series(parse_document("history.json", data)) == [(10, 0.9)]
