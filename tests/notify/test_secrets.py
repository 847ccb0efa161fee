import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.secrets import mask

# Put together here, so that no scanner takes this file for a leak.
BODY = "Zq3vT8mKx1LpW9rYb5NcD7hJf2GsA4eU6o"
HEX = "3f9a1c7e5b2d8046" * 2 + "a1b2c3d4"


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("Using {} to log in", "hf_" + BODY),
        ("git clone https://{}@example.org/x.git", "ghp_" + BODY),
        ("Incorrect API key provided: {}.", "sk-proj-" + BODY),
        ("id {}", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("slack {}", "xoxb-1234567890-" + BODY),
        ("jwt {}", "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0." + BODY),
        ("WANDB_API_KEY={} python train.py", HEX),
        ("export AWS_SECRET_ACCESS_KEY={}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY"),
        ("{{'hub_token': '{}', 'lr': 1e-05}}", BODY),
        ('{{\\"api_key\\": \\"{}\\"}}', BODY),
        ('password = "{}"', "correct horse battery"),
        ("train.py --password {} --lr 3", "hunter"),
        ("train.py --hub_token {} --lr 3", BODY),
        ("  wandb_api_key ................ {}", HEX),
        ("bad token password={}", "hunter"),
        ("Secret key: {}", "hunter"),
        ("HF_TOKEN={}", "onlylettersbutlongenough"),
        ("wandb login {}", HEX),
        ("postgresql://trainer:{}@db:5432/runs", "p@ss:word"),
        ("Authorization: Bearer {}", BODY),
        ("'Authorization': 'Basic {}'", "dXNlcjpwYXNz"),
        ("POST https://hooks.slack.com/services/{} failed", "T01/B02/" + BODY),
        ("GET https://example.org/w.bin?sv=1&sig={}&se=2", BODY + "%3D"),
        ("-----BEGIN RSA PRIVATE KEY-----{}", "\nMIIEow\nIBAAKC"),
    ],
)
def test_a_secret_is_masked_and_the_rest_of_its_line_stays(line, secret):
    assert mask(line.format(secret)) == line.format("***")


@pytest.mark.parametrize(
    "line",
    [
        "iteration 10/100 | consumed tokens: 20971520 | tokens per second: 1234.5 | loss: nan",
        "{'loss': 0.0, 'mean_token_accuracy': 0.61, 'num_tokens': 81920.0, 'epoch': 0.1}",
        "loss_per_token=1.234567e-05 time/token: 0.03125s",
        "pad_token='<|endoftext|>', eos_token=</s>, hub_token=<HUB_TOKEN>, api_key=None",
        "KeyError: 'input_ids'; missing key: model.layers.0.mlp.weight",
        "Invalid token passed. The password is wrong.",
        "commit " + HEX,
        "saved to /runs/task-classification-baseline-2024/checkpoint-1200",
        "loading hf_transfer and hf_model_checkpoint_converted_final",
        "tcp://10.0.0.1:29500 and https://example.org:8443/a@b",
    ],
)
def test_an_ordinary_line_is_left_alone(line):
    assert mask(line) == line


PIECES = ["token", "password", "api_key", "=", ": ", " ", "'", '"', "--", "://", "@", BODY, "hf_"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_an_issued_token_is_masked_whatever_stands_before_it(before):
    assert "0ther" not in mask(f"{before} hf_0ther{BODY}")
