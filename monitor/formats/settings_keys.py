"""What each framework calls the few settings that say what to expect of a run."""

import math
from collections.abc import Mapping

from monitor.formats.settings_tree import (
    SettingsTree,
    as_number,
    as_positive,
    as_switch,
    as_text,
    as_word,
)
from monitor.model.config import Precision, RunConfig
from monitor.model.values import MAX_STEP


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_MAX_STEPS = _names("""
    max_steps train_iters max_update max_updates max_iters max_iter max_train_steps training.steps
    train.steps num_train_steps num_training_steps train_steps training_steps total_training_steps
    max_iterations total_iter
""")
_EPOCHS = _names("""
    num_train_epochs num_epochs max_epochs max_epoch epochs n_epochs total_epochs total_epoch
    num_epoch epoch_num
""")
_LOGGING_STEPS = _names("""
    logging_steps log_every_n_steps console_log_interval log_interval metrics.log_freq
    logger.interval log_config.interval log_steps logging_interval iteration_step_info_interval
""")
_SAVE_STEPS = _names("""
    save_steps save_interval_updates checkpoint_factor checkpointing_steps every_n_train_steps
    save_every_n_steps solver.checkpoint_period checkpoints.checkpoint_interval
""")
_EVAL_STEPS = _names("eval_steps validate_interval_updates validation.freq")
_LEARNING_RATE = _names("learning_rate lr base_lr max_lr peak_lr base_learning_rate")
_WARMUP_STEPS = _names("""
    warmup_steps lr_warmup_iters warmup_updates warmup_iters lr_warmup_steps num_warmup_steps
    warmup_num_steps
""")
_WARMUP_RATIO = _names("warmup_ratio lr_warmup_fraction warmup_proportion")
_OUTPUT_DIR = _names("""
    output_dir out_dir save_dir work_dir save_folder checkpoint.dirpath default_root_dir
    job.dump_folder save
""")
_FP16 = _names("fp16 fp16.enabled fp16_enabled memory_efficient_fp16 use_fp16")
_BF16 = _names("bf16 bf16.enabled bfloat16.enabled bfloat16_enabled pure_bf16 use_bf16")
_PRECISION = _names("precision mixed_precision mixed_precision_param amp_dtype")
_PRECISIONS: dict[Precision, tuple[str, ...]] = {
    "fp16": _names("fp16 float16 half 16 16-mixed 16-true amp_fp16"),
    "bf16": _names("bf16 bfloat16 bf16-mixed bf16-true amp_bf16"),
    "fp32": _names("fp32 float32 32 32-true"),
}
_WORLD_SIZE = _names("world_size distributed_world_size ddp_world_size num_processes")
_GPUS_A_NODE = _names("nproc_per_node gpus_per_node n_gpus_per_node trainer.devices")
_RESULTS = _names("loss train_loss total_loss val_loss eval_loss")
_MM_HALF_PRECISION = frozenset({"ampoptimwrapper", "fp16optimizerhook"})
_DEEPSPEED = _names("train_micro_batch_size_per_gpu steps_per_print fp16.enabled bf16.enabled")


def config_from(settings: Mapping[str, object]) -> RunConfig:
    """Reads flat or nested settings; values may be text, as in a console dump."""
    return _config(SettingsTree(settings))


def training_config(settings: Mapping[str, object]) -> RunConfig | None:
    """None for settings of something else, such as a model, a tokenizer or a launcher."""
    tree = SettingsTree(settings)
    if tree.has("architectures", "transformers_version", "peft_type", "compute_environment"):
        # A model's config may carry the rates of its pre-training, but never this run's plan.
        is_training = tree.has("logging_steps", "save_steps")
    elif tree.has("_runtime", "train_runtime", "eval_runtime") or any(
        as_number(settings.get(name)) for name in _RESULTS
    ):
        is_training = False  # These are results, whose `learning_rate` is the last one.
    else:
        is_training = tree.has_section("zero_optimization") or tree.has(
            *_MAX_STEPS, *_EPOCHS, *_LEARNING_RATE, *_SAVE_STEPS, "logging_steps", *_DEEPSPEED
        )
    return _config(tree) if is_training else None


def _config(tree: SettingsTree) -> RunConfig:
    max_steps = tree.first(_as_steps, *_MAX_STEPS)
    if tree.has("global_train_batch_size"):
        # Composer and OLMo. Elsewhere `max_duration` is the length of a sound clip.
        max_steps = max_steps or tree.first(_as_steps, "max_duration")
    total_steps = None if max_steps else _steps_from_samples(tree)
    planned = max_steps or total_steps
    warmup = tree.first(as_number, *_WARMUP_STEPS)
    # From transformers 5, a `warmup_steps` below 1 is a share of the run.
    warmup_share = warmup if warmup is not None and 0 < warmup < 1 else None
    return RunConfig(
        max_steps=max_steps,
        total_steps=total_steps,
        epochs=tree.first(as_positive, *_EPOCHS) or tree.first(_as_epochs, "max_duration"),
        logging_steps=_interval(tree, _LOGGING_STEPS, planned, "logging_strategy"),
        save_steps=_save_steps(tree, planned),
        eval_steps=_eval_steps(tree, planned),
        logging_first_step=tree.first(as_switch, "logging_first_step"),
        save_total_limit=tree.first(_as_steps, "save_total_limit", "checkpoints_total_limit"),
        learning_rate=tree.first(as_positive, *_LEARNING_RATE),
        lr_schedule=tree.first(_as_schedule, "lr_scheduler_type", "lr_scheduler"),
        warmup_steps=0 if warmup == 0 else _as_steps(warmup),
        warmup_ratio=warmup_share or tree.first(_as_share, *_WARMUP_RATIO),
        precision=_precision(tree),
        min_loss_scale=tree.first(as_positive, "min_loss_scale"),
        output_dir=tree.first(_as_folder, *_OUTPUT_DIR),
        gpus=_gpus(tree),
    )


def _as_steps(value: object) -> int | None:
    """0 and -1 mean unset. Composer counts in `500ba`; its `1ep` and `1e9tok` are no steps."""
    number = as_positive((as_text(value) or "").removesuffix("ba"))
    return int(number) if number and number.is_integer() and number <= MAX_STEP else None


def _as_epochs(value: object) -> float | None:
    text = as_text(value) or ""
    return as_positive(text.removesuffix("ep")) if text.endswith("ep") else None


def _as_share(value: object) -> float | None:
    number = as_number(value)
    return number if number is not None and 0 <= number <= 1 else None


def _as_schedule(value: object) -> str | None:
    word = as_word(value)
    return word if word and word != "no" and word.isidentifier() else None


def _as_folder(value: object) -> str | None:
    return as_text(value) if isinstance(value, str) and as_switch(value) is None else None


def _as_precision(value: object) -> Precision | None:
    word = (as_word(value) or "").removeprefix("torch.")
    return next((name for name, spellings in _PRECISIONS.items() if word in spellings), None)


def _steps_from_samples(tree: SettingsTree) -> int | None:
    samples = tree.first(_as_steps, "train_samples")
    batch = tree.first(_as_steps, "global_batch_size")
    if samples and batch and not tree.first(as_text, "rampup_batch_size"):
        return samples // batch or None
    return None


def _interval(
    tree: SettingsTree, names: tuple[str, ...], planned: int | None, *strategy: str
) -> int | None:
    if tree.first(as_word, *strategy) not in (None, "steps"):
        return None
    share = tree.first(_as_share, names[0])
    if share and share < 1:
        return math.ceil(planned * share) if planned else None
    return tree.first(_as_steps, *names)


def _save_steps(tree: SettingsTree, planned: int | None) -> int | None:
    if tree.first(as_switch, "checkpoint.enable", "checkpoint.enable_checkpoint") is False:
        return None
    if tree.first(as_word, "checkpoint_scale") == "log":
        return None
    names = _SAVE_STEPS
    if _counts_in_steps(tree, planned):
        names += ("save_interval",)
    by_epoch = tree.first(as_switch, "checkpoint.by_epoch", "checkpoint_config.by_epoch")
    if by_epoch is False or tree.has("training.steps"):
        names += ("checkpoint.interval", "checkpoint_config.interval")
    if tree.first(as_switch, "always_save_checkpoint"):
        names += ("eval_interval",)
    return _interval(tree, names, planned, "save_strategy")


def _eval_steps(tree: SettingsTree, planned: int | None) -> int | None:
    names = _EVAL_STEPS
    if _counts_in_steps(tree, planned):
        names += ("eval_interval",)
    return _interval(tree, names, planned, "eval_strategy", "evaluation_strategy")


def _counts_in_steps(tree: SettingsTree, planned: int | None) -> bool:
    """A bare `save_interval` is in epochs for fairseq, and for loops that plan in epochs."""
    return (bool(planned) or tree.has("train_iters")) and not tree.has("save_interval_updates")


def _gpus(tree: SettingsTree) -> int | None:
    if tree.first(as_switch, "use_cpu", "no_cuda"):
        return None
    if world_size := tree.first(_as_steps, *_WORLD_SIZE):
        return world_size
    if each_node := tree.first(_as_steps, *_GPUS_A_NODE):
        return each_node * (tree.first(_as_steps, "nnodes", "num_nodes") or 1)
    # Under DDP the Trainer says 1 on every rank.
    trainers = tree.first(_as_steps, "n_gpu", "_n_gpu")
    return tree.first(_as_steps, "num_gpus", "n_gpus") or (trainers if trainers != 1 else None)


def _precision(tree: SettingsTree) -> Precision | None:
    fp16 = [tree.first(as_switch, name) for name in _FP16]
    bf16 = [tree.first(as_switch, name) for name in _BF16]
    if any(bf16):
        return "bf16"
    if any(fp16):
        return "fp16"
    if named := tree.first(_as_precision, *_PRECISION):
        return named
    if tree.first(as_word, "optim_wrapper.type", "optimizer_config.type") in _MM_HALF_PRECISION:
        return tree.first(_as_precision, "optim_wrapper.dtype") or "fp16"
    if False in fp16 and False in bf16:
        return None if tree.first(as_switch, "amp") else "fp32"
    # Where there are switches, `dtype` is only how the weights are loaded.
    return None if tree.has(*_FP16, *_BF16) else tree.first(_as_precision, "dtype")
