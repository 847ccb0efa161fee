import pytest

from monitor.formats.settings_keys import config_from, training_config
from monitor.formats.settings_tree import MAX_DEPTH
from monitor.model.config import RunConfig

FRAMEWORKS = {
    "trainer dump": (
        {
            "max_steps": "-1", "num_train_epochs": "3.0", "logging_steps": "10",
            "logging_strategy": "IntervalStrategy.STEPS", "save_steps": "500",
            "save_strategy": "<SaveStrategy.EPOCH: 'epoch'>", "learning_rate": "5e-05",
            "lr_scheduler_type": "SchedulerType.COSINE", "fp16": "False", "bf16": "False",
            "eval_steps": "None", "output_dir": "out", "logging_first_step": "True",
        },
        RunConfig(
            logging_steps=10, learning_rate=5e-5, precision="fp32", epochs=3.0,
            lr_schedule="cosine", output_dir="out", logging_first_step=True,
        ),
    ),
    "trainer shares": (
        {"max_steps": 95, "logging_steps": 0.1, "save_steps": 0.5, "warmup_steps": 0.03},
        RunConfig(max_steps=95, logging_steps=10, save_steps=48, warmup_ratio=0.03),
    ),
    "axolotl": (
        {"learning_rate": "2e-4", "bf16": "auto", "fp16": False, "saves_per_epoch": 2},
        RunConfig(learning_rate=2e-4),
    ),
    "deepspeed": (
        {"fp16": {"enabled": "auto", "min_loss_scale": 1}, "steps_per_print": 2000},
        RunConfig(min_loss_scale=1.0),
    ),
    "megatron": (
        {
            "train_iters": "None", "train_samples": "1000", "global_batch_size": "8", "lr": "6e-5",
            "log_interval": "5", "save_interval": "50", "bf16": "True", "save": "/ckpt",
        },
        RunConfig(
            total_steps=125, learning_rate=6e-5, logging_steps=5, save_steps=50,
            precision="bf16", output_dir="/ckpt",
        ),
    ),
    "neox": (
        {"train-iters": 320, "checkpoint-factor": 100, "optimizer": {"params": {"lr": 2e-4}},
         "fp16": {"enabled": True}},
        RunConfig(max_steps=320, save_steps=100, learning_rate=2e-4, precision="fp16"),
    ),
    "fairseq": (
        {"optimization": {"max_update": 900, "lr": [0.001]}, "common": {"log_interval": 20},
         "checkpoint": {"save_interval": 1, "save_interval_updates": 0}},
        RunConfig(max_steps=900, learning_rate=0.001, logging_steps=20),
    ),
    "lightning": (
        {"trainer": {"max_steps": -1, "precision": "16-mixed", "log_every_n_steps": 50,
                     "callbacks": [{"init_args": {"every_n_train_steps": 200}}]}},
        RunConfig(logging_steps=50, save_steps=200, precision="fp16"),
    ),
    "torchtune": (
        {"epochs": 1, "max_steps_per_epoch": 9, "dtype": "bf16", "optimizer": {"lr": "2e-5"}},
        RunConfig(epochs=1.0, learning_rate=2e-5, precision="bf16"),
    ),
    "torchtitan": (
        {"training": {"steps": 100}, "metrics": {"log_freq": 10},
         "checkpoint": {"enable": True, "interval": 25}},
        RunConfig(max_steps=100, logging_steps=10, save_steps=25),
    ),
    "torchtitan, not saving": (
        {"training": {"steps": 100}, "checkpoint": {"enable": False, "interval": 25}},
        RunConfig(max_steps=100),
    ),
    "nanogpt": (
        {"max_iters": "5000", "eval_interval": "250", "always_save_checkpoint": "True",
         "dtype": "'float16'"},
        RunConfig(max_steps=5000, eval_steps=250, save_steps=250, precision="fp16"),
    ),
    "mmengine by iteration": (
        {"train_cfg": {"max_iters": 800}, "optim_wrapper": {"type": "AmpOptimWrapper"},
         "default_hooks": {"checkpoint": {"by_epoch": False, "interval": 80},
                           "logger": {"interval": 5}}},
        RunConfig(max_steps=800, save_steps=80, logging_steps=5, precision="fp16"),
    ),
    "mmengine by epoch": (
        {"train_cfg": {"max_epochs": 4}, "default_hooks": {"checkpoint": {"interval": 1}}},
        RunConfig(epochs=4.0),
    ),
    "composer": (
        {"max_duration": "480ba", "save_interval": "1ep", "global_train_batch_size": 8,
         "precision": "amp_bf16"},
        RunConfig(max_steps=480, precision="bf16"),
    ),
    "wandb": ({"max_steps": {"desc": None, "value": 7}}, RunConfig(max_steps=7)),
    "by epochs": ({"epochs": 9, "save_interval": 2, "max_duration": 20}, RunConfig(epochs=9)),
    "other sections": (
        {"env": {"max_steps": 5}, "generation_config": {"max_steps": 6}, "sft": {"max_steps": 7}},
        RunConfig(max_steps=7),
    ),
}  # fmt: skip


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_reads_each_frameworks_settings(framework):
    settings, expected = FRAMEWORKS[framework]
    assert config_from(settings) == expected


def test_hydra_references_are_followed():
    config = config_from(
        {
            "seed": 3,
            "base": {"rate": 0.1, "lr": "${.rate}"},
            "output_dir": "runs/s${seed}",
            "every": "${seed}",
            "save_steps": "${every}",
        }
    )
    assert config == RunConfig(learning_rate=0.1, output_dir="runs/s3", save_steps=3)


@pytest.mark.parametrize("value", ["${now:%Y}", "${output_dir}", "${a}${a}${a}", "${oops"])
def test_a_reference_that_cannot_be_filled_in_is_unknown(value):
    assert config_from({"output_dir": value, "a": "${a}${a}${a}"}).output_dir is None


@pytest.mark.parametrize("value", [True, "nan", "inf", 1e300, 2.5, -3, "many", {}, 10**400])
def test_what_is_no_count_is_unknown(value):
    assert config_from({"max_steps": value}).max_steps is None


def test_settings_nested_too_deeply_are_passed_over():
    settings = {"lr": 0.1}
    for _ in range(MAX_DEPTH - 1):
        settings = {"a": settings}
    assert config_from(settings).learning_rate == 0.1
    assert config_from({"a": settings}).learning_rate is None


@pytest.mark.parametrize(
    "settings",
    [
        {"architectures": ["Net"], "dtype": "float32", "learning_rate": 0.1},
        {"compute_environment": "LOCAL_MACHINE", "mixed_precision": "bf16"},
        {"_runtime": 12, "train/learning_rate": 1e-6},
        {"bos_token": "<s>"},
    ],
)
def test_settings_of_other_things_are_no_training_config(settings):
    assert training_config(settings) is None


@pytest.mark.parametrize(
    ("settings", "gpus"),
    [
        ({"world_size": "64", "nproc_per_node": 8}, 64),
        ({"trainer": {"devices": 4, "num_nodes": 2}}, 8),
        ({"trainer": {"devices": [2, 3]}}, 2),
        ({"_n_gpu": 4}, 4),
        ({"_n_gpu": 1}, None),
        ({"world_size": 2, "use_cpu": True}, None),
    ],
)
def test_the_number_of_gpus(settings, gpus):
    assert config_from(settings).gpus == gpus
