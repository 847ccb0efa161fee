"""What people call things in their `print` calls, and what else their programs print."""

from typing import NamedTuple


class Language(NamedTuple):
    """Each field lists the choices, parted by `|`."""

    step: str
    batch: str
    epoch: str
    loss: str
    eval_loss: str
    accuracy: str
    rate: str


ENGLISH = Language(
    step="step|Step|iter|Iter|Iteration|iteration|it|global_step|Global Step|steps|update|itr|STEP",
    batch="batch|Batch|step|Step|iter|Iter|Iteration|batch_idx|minibatch|i",
    epoch="epoch|Epoch|Epoch|EPOCH|ep|Train Epoch",
    loss="loss|loss|Loss|Loss|train_loss|Train Loss|training loss|Training Loss|train/loss|tr_loss"
    "|avg_loss|running_loss|batch loss|LOSS|Loss/train|trainLoss|lm_loss|ctc_loss|MSE Loss",
    eval_loss="val_loss|Val Loss|valid_loss|validation loss|Validation Loss|eval_loss|dev loss"
    "|test_loss|Test Loss|val/loss",
    accuracy="acc|Acc|accuracy|Accuracy|top1|Acc@1|train_acc|f1|dice|mIoU",
    rate="lr|LR|learning_rate|learning rate|Lr",
)
OTHER_LANGUAGES = (
    Language(
        "步数|迭代|训练次数",
        "批次",
        "轮次|周期",
        "损失|训练损失|损失值",
        "验证损失",
        "准确率",
        "学习率",
    ),
    Language("ステップ", "バッチ", "エポック", "損失|訓練損失", "検証損失", "精度", "学習率"),
    Language("스텝|반복", "배치", "에폭", "손실|훈련 손실", "검증 손실", "정확도", "학습률"),
    Language(
        "Paso|Iteración",
        "Lote",
        "Época",
        "Pérdida|perdida",
        "Pérdida de validación",
        "Precisión",
        "lr",
    ),
    Language("Passo|Iteração", "Lote", "Época", "Perda", "Perda de validação", "Acurácia", "lr"),
    Language(
        "Étape|Itération", "Lot", "Époque", "Perte|coût", "Perte de validation", "Précision", "lr"
    ),
    Language(
        "Schritt",
        "Batch",
        "Epoche",
        "Verlust|Fehler",
        "Validierungsverlust",
        "Genauigkeit",
        "Lernrate",
    ),
    Language(
        "Шаг|Итерация", "Батч", "Эпоха", "Потери|Ошибка", "Потери на валидации", "Точность", "lr"
    ),
    Language("Passo", "Batch", "Epoca", "Perdita", "Perdita di validazione", "Accuratezza", "lr"),
    Language("Adım", "Batch", "Epoch", "Kayıp", "Doğrulama Kaybı", "Doğruluk", "lr"),
)

LOSSES_BY_ANOTHER_NAME = (
    "cost|Cost|mse|MSE|nll|xent|ce|BCE|rmse|l1|l_pix|objective|J|L|err|bpd|recon"
)
TOTALS = "loss|Loss|total_loss|Total Loss|total|loss_total|loss_all"
LOSS_PARTS = (
    ("recon_loss", "kl_loss"),
    ("loss_cls", "loss_box", "loss_obj"),
    ("mlm_loss", "nsp_loss"),
    ("content loss", "style loss"),
    ("ce", "aux"),
    ("rec", "kld"),
)
LOSSES_WITH_NO_TOTAL = (
    ("Loss_D", "Loss_G"),
    ("d_loss", "g_loss"),
    ("G_GAN", "G_L1", "D_real"),
    ("box_loss", "cls_loss"),
    ("actor_loss", "critic_loss"),
)

PREFIXES = (
    "INFO:root:",
    "INFO:__main__:",
    "[INFO] ",
    "{now:%Y-%m-%d %H:%M:%S},{milli:03} - INFO - ",
    "{now:%Y-%m-%d %H:%M:%S},{milli:03} - trainer - INFO - ",
    "[{now:%Y-%m-%d %H:%M:%S},{milli:03}][__main__][INFO] - ",
    "{now:%Y-%m-%d %H:%M:%S}.{milli:03} | INFO     | __main__:train:142 - ",
    "{now:%m/%d/%Y %H:%M:%S} - INFO - __main__ -   ",
    "[{now:%Y-%m-%d %H:%M:%S}] ",
    "{now:%Y-%m-%d %H:%M:%S}.{milli:03}417: ",
    "{now:%Y-%m-%dT%H:%M:%S} ",
    "[{now:%H:%M:%S}] ",
    "{now:%a %b %d %H:%M:%S %Y} ",
    "I{now:%m%d %H:%M:%S}.{milli:03}208 140213 train.py:88] ",
    "{now:%y-%m-%d %H:%M:%S}.{milli:03} - INFO: ",
    "\x1b[32m[{now:%m/%d %H:%M:%S} main]:\x1b[0m ",
)
RANK_PREFIXES = ("[rank{rank}]: ", "{rank}: ", "[GPU {rank}] ", "[Rank {rank}] ")
TAGS = (
    "[train] ",
    "Train: ",
    "==> ",
    ">>> ",
    "[TRAIN] ",
    "| ",
    "  ",
    "Training - ",
    "resnet50_v2 ",
)

OPENINGS = (
    "Using device: cuda:0",
    "torch 2.3.1+cu121, CUDA 12.1, 4 GPUs on node gpu-a100-07",
    "Namespace(batch_size=64, lr=0.0003, seed=42, wd=0.01, loss='ce', label_smoothing=0.1)",
    "{'batch_size': 32, 'dropout': 0.1, 'aux_loss_weight': 0.4, 'momentum': 0.9}",
    "batch size: 128\nlearning rate: 0.001\nloss weight: 0.25\nwarmup steps: 500",
    "Net(\n  (fc1): Linear(in_features=784, out_features=256, bias=True)\n"
    "  (drop): Dropout(p=0.2, inplace=False)\n  (loss): CrossEntropyLoss()\n)",
    "Number of parameters: 11.18M",
    "Loaded 50000 training and 10000 validation samples in 3.42s",
    "\n".join(f"Reading shard {n}/12, {n * 1.37:.2f} GB so far" for n in range(1, 13)),
    "".join(
        f"\rMap: {n:3}%|{'#' * (n // 10):10}| {n * 80}/8000 [00:{n // 5:02}<00:09, 401.20it/s]"
        for n in range(0, 101, 10)
    ),
    "Files already downloaded and verified",
    "Start training...",
)
ASIDES = (
    "Saving model to ./runs/exp1/model.pt",
    "New best model, best loss so far: {loss:.4f}",
    "Validation loss decreased ({before:.6f} --> {loss:.6f}).  Saving model ...",
    "EarlyStopping counter: 1 out of 7",
    "Adjusting learning rate of group 0 to 1.0000e-04.",
    "GPU memory: {before:.2f} GB of 39.59 GB",
    "Sample: the king walked 3 steps and lost 2.5 of his men",
    "/opt/lib/torch/nn/functional.py:1967: UserWarning: nn.functional.sigmoid is deprecated.\n"
    '  warnings.warn("nn.functional.sigmoid is deprecated.")',
    "Skipping corrupt image data/train/04211.jpg",
    "-" * 60,
    "",
)
FILE_NAMES = ("train.log", "train.log", "slurm-48213.out", "nohup.out", "log.txt", "output.txt")
