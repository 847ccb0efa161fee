"""Every setting of a run, flat, comparable and with no secret."""

import pytest

from monitor.store.runs.job_settings import MAX_SETTINGS
from tests.support.made_up import MadeUpRun


@pytest.fixture
def shown(api, database):
    def settings_after(*dumps):
        run = MadeUpRun(database)
        for dump in dumps:
            run.configure(dump)
        return api.get("/api/v1/settings", params={"run_id": run.id}).json()["runs"][0]["settings"]

    return settings_after


def test_a_printed_dump_equals_the_same_settings_from_a_file(shown):
    printed = shown({"optim.lr": "1e-04", "bf16": "True"}, {"model": "'llama'", "seed": "7"})
    saved = shown({"optim": {"lr": 0.0001}, "bf16": True, "model": "llama", "seed": {"value": 7}})

    assert printed == saved == {"bf16": True, "model": "llama", "optim.lr": 0.0001, "seed": 7}


def test_secrets_are_masked_and_what_only_sounds_like_one_is_not(shown):
    secrets = {
        "hub_token": "hf_" + "a1B2" * 9,
        "wandb": {"api_key": "0f" * 20},
        "db_password": "correct horse battery",
        "password": 123456,
        "secrets": {"judge": "opensesame"},
    }
    harmless = {"eos_token": "</s>", "max_tokens": 4096, "tokenizer": "gpt2", "hf_token": None}

    assert set(shown(secrets).values()) == {"***"}
    assert shown(harmless) == harmless
    assert "hunter2" not in shown({"data": "s3://me:hunter2@bucket/set"})["data"]


def test_settings_that_multiply_or_never_end_are_cut_short(shown):
    nested = {"leaf": 1}
    for _ in range(7):
        nested = dict.fromkeys(range(50), nested)
    looped = {"seed": 2**64, "nan": float("nan")}
    looped["again"] = looped

    assert len(shown(nested)) == MAX_SETTINGS
    assert shown(looped).items() >= {"seed": str(2**64), "nan": "nan"}.items()
