import random
import string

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
        ("Command '['train.py', '--wandb_api_key', '{}', '--lr', '3']' returned 1.", HEX),
        ('["train.py", "--db-password", "{}"]', "hunter"),
        ("Command '['wandb', 'login', '{}']' returned 1.", HEX),
        ('    wandb.login(key="{}")', HEX),
        ('    wandb.login("allow", "{}")', HEX),
        ('    os.environ["WANDB_API_KEY"] = "{}"', HEX),
        ('    os.environ.setdefault("DB_PASSWORD", "{}")', "hunter"),
        ("    api_key: str = '{}'", "hunter"),
        ("password=b'{}'", "hunter"),
        ("git clone https://{}@example.org/x.git", HEX),
        ("pip install git+https://{}@example.org/x.git", "a1b2c3d4e5f6"),
        ("curl -s -u trainer:{} https://example.org/", "hunter2"),
        ("Command '['curl', '--user', 'trainer:{}']' returned 1.", "hunter2"),
        ("+ docker login -u ci -p {} registry.example.org", "hunter2"),
        ("+ sshpass -p {} scp a b", "hunter2"),
        ("+ mysql -u root -p{} runs", "hunter2"),
        ("+ redis-cli -h db -a {} ping", "hunter2"),
        ("requests.get(url, auth=('me', '{}'))", "hunter2"),
        ("DB_PASS={} python train.py", "hunter"),
        ("NEO4J_PW={}", "123456"),
        ("{{'smtp_pass': '{}'}}", "hunter"),
        ("KAGGLE_KEY={}", HEX[:32]),
        ("X-Auth-Key: {}", "123e4567-e89b-12d3-a456-426614174000"),
        ("Cookie: {}", "session=abc; other=1"),
        ("  wandb_api_key            {}", HEX),
        ("  db_password          : {}", "hunter"),
        ("| hub_token      | {} |", "abc123def456"),
        ("│ password       │ {}    │", "hunter"),
        ("<password>{}</password>", "hunter"),
        ("machine api.wandb.ai login user password {}", HEX),
        ("AuthenticationError: the API key you gave ({}) is not valid", HEX),
        ("ValueError: could not log in with {}.", BODY),
        ("run 3 failed: {}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYz9Qk4TbW1x"),
        ("{}", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"),
        ("POST https://example.org/hooks/{} failed", BODY),
        ("postgresql://trainer:{}@db:5432/runs", "p@ss:word"),
        ("Authorization: Bearer {}", BODY),
        ("'Authorization': 'Basic {}'", "dXNlcjpwYXNz"),
        ("POST https://hooks.slack.com/services/{} failed", "T01/B02/" + BODY),
        ("GET https://example.org/w.bin?sv=1&sig={}&se=2", BODY + "%3D"),
        ("-----BEGIN RSA PRIVATE KEY-----{}", "\nMIIEow\nIBAAKC"),
    ],
)
def test_a_secret_is_masked_and_the_rest_of_its_line_stays(line, secret):
    masked = line.format("***")
    assert mask(line.format(secret)) == mask(masked) == masked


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
        f"[login1] HEAD is now at {HEX}",
        f"api_key=None, git_sha='{HEX}', cache_key={HEX}",
        f"image@sha256:{HEX}{HEX[:24]} on GPU-123e4567-e89b-12d3-a456-426614174000",
        f"token file /hub/models--gpt2/snapshots/{HEX}/tokenizer.json",
        f"saved to /scratch/runs/{BODY}/checkpoint-1200 and {BODY}.pt",
        f"run_id={BODY}, request id: {BODY}",
        "/tmp/torchinductor_me/x7/cx7mq2kd5zvh3wbn6rt4yjlp2fsg5uae3oic7dkq6xw2mzv4hbnr.py",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/me/keys/service.json PWD=/home/me OLDPWD=/",
        "Qwen2.5-7B-Instruct-LoRA-r16-lr1e-5-bs64-ep3 and L12H768A12B256lr3e4wd01Seed42",
        "GPTNeoXJapaneseForCausalLM, Qwen2VLForConditionalGeneration, Wav2Vec2ForPreTraining",
        "frame #0: _ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcEE + 0x57",
        "forward_pass=0.31 pass@1: 0.42 pass_rate=0.9 BACKWARD_PASS=1 first pass: 3 PASS: ok",
        "sort_key=length, key=step_12000, primary key: 20971520000000000000",
        "| ms/token   | 0.031ms | pad_token    | reserved_special_token_250 |",
        "columns: ['password', 'username', 'token', 'input_ids']",
        "ssh://git@example.org/x.git https://alice@example.org docker run -u 1000:1000 -p 80:80",
        "train.py --use_auth_token --out runs/exp1 --world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19",
        "saved to /runs/task-classification-baseline-2024/checkpoint-1200",
        "loading hf_transfer and hf_model_checkpoint_converted_final",
        "tcp://10.0.0.1:29500 and https://example.org:8443/a@b",
    ],
)
def test_an_ordinary_line_is_left_alone(line):
    assert mask(line) == line


def test_nearly_every_generated_key_is_masked_with_no_name_in_front():
    dice, alphabet = random.Random(0), string.ascii_letters + string.digits + "-_"
    keys = ["".join(dice.choices(alphabet, k=dice.randint(32, 64))) for _ in range(1000)]
    assert sum(mask(f"got {key}") == "got ***" for key in keys) >= 970


PIECES = ["token", "password", "api_key", "=", ": ", " ", "'", '"', "--", "://", "@", BODY, "hf_"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_an_issued_token_is_masked_whatever_stands_before_it(before):
    assert "0ther" not in mask(f"{before} hf_0ther{BODY}")
