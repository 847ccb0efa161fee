"""What a path alone says about the job that wrote it."""

import re
from posixpath import basename, dirname, isabs, join, normpath, relpath

from monitor.model.files import FileKind

_DATED_FOLDER = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d(_.*)?")
"""What a SummaryWriter calls its folder when it is given no name."""
_INNER_FOLDER = re.compile(
    rf"""(tmp-)?checkpoint-\d+ | checkpoints? | ckpts? | weights | saved_models?
    | logs? | slurm([-_]?(logs?|out|outputs?))? | torchrun[-_]logs
    | runs | {_DATED_FOLDER.pattern} | tb([-_]logs?)? | tensorboard([-_]?logs?)?
    | tf_logs | summaries | vis_data | \.hydra | wandb | (offline-)?run-\d{{8}}_\d{{6}}-\w+
    | latest-run | (global)?rank[-_]?\d+""",
    re.VERBOSE,
)
_INNER_PATH = re.compile(
    r"(/[^/]+/attempt_\d+/\d+|(?<=/tb)/\d{8}-\d{4}|/(run-[^/]+|latest-run)/(files|logs))$"
)
_EVENT_FOLDER = re.compile(r"(.+_)?(train|valid(ation)?|val|eval|test)|train_inner|\d{10}\.\d+")
_STREAM_FOLDER = re.compile(r"(std)?(out|err)s?|errors?|outputs?")
_BLAND_FOLDER = re.compile(r"out(puts?)?(_dir)?|results?|saves?|lightning_logs")
_VERSION = re.compile(r"version_\d+")

_EXTENSION = re.compile(r"(\.(log|out|err|txt|jsonl?|csv|tsv|ya?ml|toml|gz|std(out|err)))+$")
_ROTATION = re.compile(r"(?<=\.log|\.out|\.err|\.txt)(\.\d{1,2}|-\d{8})(\.gz)?$")
_PBS_STREAM = re.compile(r"\.[oe](\d+)$")
_SUBMITIT_TASK = re.compile(r"^(\d{5,9}(?:_\d+)?)_\d+_log(?=\.(?:out|err)$)")
_WORD_EDGE = r"(?<![a-z0-9])(?:%s)(?![a-z0-9])"
_STREAM = re.compile(_WORD_EDGE % r"(?:std)?(?:out|err)|output|errors?")
_PROCESS = re.compile(
    _WORD_EDGE % r"(?:(?:global|local|node)[-_]?rank|node|worker|proc)[-_]?\d+|workerlog\.\d+"
)
_LAST_RANK = re.compile("(.*)" + _WORD_EDGE % r"rank[-_]?(\d{1,9})")
_JOB_ID = re.compile(r"slurm[-_.]?(\d+(?:_\d+)?)|(?<![\d_-][-_])(?<!\d)(\d{5,9}(?:_\d{1,5})?)$")
_COPY = re.compile(r"log|logs|debug|nemo_log|nemo_log_0|lightning_logs|rank")
_OF_A_LAUNCH = re.compile(r"run-(\d{8}_\d{6}-\w+)/files/[^/]+$|/log_(\d{10})\.txt$")
_PLAIN_METRICS = re.compile(
    r"metrics|trainer_log|logging|scalars|results|history|progress|stats|logs?"
    r"|(train|training|eval|val|valid|test)(_(log|logs|metrics|history|results|stats))?"
)
_BLAND_NAME = re.compile(r"train(ing)?([-_]log)?|nohup|console|run|main|job|finetune|pretrain")
_CHORE = re.compile(
    _WORD_EDGE % "pip|conda|install|setup|build|download|eval|infer(ence)?|tensorboard|jupyter"
)
_TORCHRUN_TRY = re.compile(r"/attempt_([1-9]\d*)/\d+/[^/]+$")
_LOG_NAME = re.compile(r"\.(log|out|err|stdout|stderr|[oe]\d+)(\.gz)?$")

STATE_KEY = "trainer_state"
SHARED = ""
"""The key of a file whose name says only which stream, rank or copy of a job it is."""


def job_folder(path: str, root: str, kind: FileKind | None) -> str:
    """The file's folder, less those that trainers make inside a job's own."""
    folder = dirname(path)
    sorted_into = _EVENT_FOLDER if kind is FileKind.EVENTS else _STREAM_FOLDER
    is_sorted = kind is FileKind.EVENTS or scheduler_id(path) is not None
    if is_sorted and folder != root and sorted_into.fullmatch(basename(folder)):
        folder = dirname(folder)
    while len(folder) > len(root):
        inner = _INNER_PATH.search(folder)
        if inner:
            folder = folder[: inner.start()]
        elif _INNER_FOLDER.fullmatch(basename(folder)):
            folder = dirname(folder)
        else:
            return folder
    return root


def output_folder(checkpoint: str) -> str:
    """Of a checkpoint's path as a log writes it, and as relative as that is."""
    path = normpath(checkpoint)
    folder = job_folder(join("/", path), "/", None)
    return folder if isabs(path) else folder.lstrip("/") or "."


def job_key(path: str, kind: FileKind) -> str:
    """The same for the files of one job in a folder. For two jobs, it or `rank_in` differs."""
    if kind is FileKind.EVENTS:
        dated = next(filter(_DATED_FOLDER.fullmatch, path.split("/")[-3:-1]), None)
        return f"dated {dated}" if dated else SHARED
    launch = _OF_A_LAUNCH.search(path)
    if launch:
        return f"copy {launch[1] or launch[2]}"
    name = without_rank(_PROCESS.sub("_", basename(path).lower()))
    number, name = scheduler_id(path), stem(name.rstrip("._"))
    if number is not None:
        name = re.sub(rf"slurm|{number}", "", name)
    key = "_".join(filter(None, re.split(r"[-_. ]+", _STREAM.sub("", name))))
    if (_COPY if kind is FileKind.LOG else _PLAIN_METRICS).fullmatch(key):
        key = SHARED
    if number is None:
        return key
    return f"job {number}" if is_bland(key) else f"job {number} {key}"


def rank_in(path: str, folder: str) -> int | None:
    """The last `rank8` below the job folder. Only other files can tell if it is a process's."""
    found = _LAST_RANK.match(_PROCESS.sub("", path[len(folder) :].lower()))
    return int(found[2]) if found else None


def without_rank(name: str) -> str:
    found = _LAST_RANK.match(name)
    if found is None:
        return name
    before = found[1].rstrip("-_.")
    return (before if basename(before) else f"{before}_") + name[found.end() :]


def launch_of(path: str, key: str) -> str:
    """The same for the logs that one launch writes; torchrun gives each try a folder."""
    tried = _TORCHRUN_TRY.search(path)
    launch = " ".join(key.split(" ")[:2]) if key.startswith("job ") else key
    return f"{launch} try {tried[1]}" if tried else launch


def is_a_later_try(path: str) -> bool:
    return _TORCHRUN_TRY.search(path) is not None


def is_a_chore(key: str) -> bool:
    """Its name says that it is the log of something other than training."""
    return _CHORE.search(key) is not None


def scheduler_id(path: str) -> str | None:
    name = basename(path).lower()
    if not re.search(r"\.(out|err|[oe]\d+)(\.gz)?$", name) and not name.startswith("slurm"):
        return None
    found = _JOB_ID.search(stem(name))
    return (found[1] or found[2]) if found else None


def stem(path: str) -> str:
    name = _PBS_STREAM.sub(r"-\1", _ROTATION.sub("", _SUBMITIT_TASK.sub(r"\1", basename(path))))
    extension = _EXTENSION.search(name.lower())
    return name[: extension.start()] if extension and extension.start() else name


def is_copy(key: str) -> bool:
    """Such a log is likely to have a twin, written by the same job."""
    return key == SHARED or key.startswith("copy ")


def is_dated(key: str) -> bool:
    """Of event files in a folder that is named only for when they were begun."""
    return key.startswith("dated ")


def is_capture(key: str) -> bool:
    """Of all that a job printed, kept by the scheduler or the shell and not by the job itself."""
    return key.startswith("job ") or key == "nohup"


def is_bland(key: str) -> bool:
    """Any job might give its log this name."""
    return is_copy(key) or _BLAND_NAME.fullmatch(key) is not None


def named_as_log(path: str) -> bool:
    return _LOG_NAME.search(path.lower()) is not None


def run_name(folder: str, root: str, path: str | None, key: str, *, crowded: bool) -> str:
    """The folder's name, or the file's where that says more. `crowded`: jobs share the folder."""
    place = _folder_name(folder, root)
    if path is None:
        return place
    if key.startswith(("copy ", "dated ")):
        return f"{place}/{key.partition(' ')[2]}" if crowded else place
    name = stem(path)
    if (rank := rank_in(dirname(path), folder)) is not None and crowded:
        name = f"rank{rank}"
    elif key == SHARED and not (crowded and rank_in(path, folder)):
        return place
    if key.startswith("job "):
        return name
    if folder != root:
        return f"{place}/{name}" if crowded else place
    return place if is_bland(key) and not crowded else name


def label(path: str, root: str) -> str:
    return relpath(path, dirname(root))


def _folder_name(folder: str, root: str) -> str:
    version = basename(folder) if _VERSION.fullmatch(basename(folder)) else None
    if version:
        folder = dirname(folder)
    while dirname(folder) != "/" and (
        _BLAND_FOLDER.fullmatch(basename(folder)) or _INNER_FOLDER.fullmatch(basename(folder))
    ):
        folder = dirname(folder)
    name = relpath(folder, root) if len(folder) > len(root) else basename(folder) or "run"
    name = re.sub(r"^((runs|outputs?|logs|jobs|experiments|results|saves)/)+", "", name)
    return f"{name}/{version}" if version else name
