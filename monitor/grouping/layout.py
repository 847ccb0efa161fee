"""What a path alone says about the job that wrote the file: its folder, its key and its rank."""

import re
from posixpath import basename, dirname, isabs, join, normpath, relpath

from monitor.model.files import FileKind

STATE_KEY = "trainer_state"
NO_KEY = ""
"""The key of a file whose name says only which stream, rank or copy of a job it is."""

# A SummaryWriter that is given no name calls its folder `Mar01_10-00-00_host`.
_DATED_FOLDER = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d(_.*)?")
INNER_FOLDER = re.compile(
    rf"""(tmp-)?checkpoint-\d+ | checkpoints? | ckpts? | weights | saved_models?
    | logs? | slurm([-_]?(logs?|out|outputs?))? | torchrun[-_]logs
    | runs | {_DATED_FOLDER.pattern} | tb([-_]logs?)? | tensorboard([-_]?logs?)?
    | tf_logs | summaries | vis_data | \.hydra | wandb | (offline-)?run-\d{{8}}_\d{{6}}-.+
    | latest-run | (global)?rank[-_]?\d+""",
    re.VERBOSE,
)
"""The folders that trainers make inside a job's own."""
_INNER_PATH = re.compile(
    r"(/[^/]+/attempt_\d+/\d+|(?<=/tb)/\d{8}-\d{4}|/(run-[^/]+|latest-run)/(files|logs)"
    r"|/\.submitit/[\d_]+)$"
)
_SPLIT_FOLDER = re.compile(
    r"(.+_)?(train(ing)?|val(id(ation)?)?|eval|test)|train_inner|\d{10}\.\d+", re.IGNORECASE
)
_STREAM_FOLDER = re.compile(r"(std)?(out|err)s?|errors?|outputs?")

_EXTENSION = re.compile(r"(\.(log|out|err|ou|er|txt|jsonl?|csv|tsv|ya?ml|toml|gz|std(out|err)))+$")
_ROTATION = re.compile(r"(?<=\.log|\.out|\.err|\.txt)(\.\d{1,2}|-\d{8})(\.gz)?$")
_PBS_STREAM = re.compile(r"\.[oe](\d+)(?:[.-](\d+))?$")
_SUBMITIT_TASK = re.compile(r"^(\d{5,9}(?:_\d+)?)_\d+_log(?=\.(?:out|err)$)")
WHOLE_WORD = r"(?<![a-z0-9])(?:%s)(?![a-z0-9])"
_STREAM = re.compile(WHOLE_WORD % r"(?:std|my|job)?(?:out|err|output|errors?)")
_PROCESS = re.compile(
    WHOLE_WORD % r"(?:(?:global|local|node)[-_]?rank|node|worker|proc)[-_]?\d+|workerlog\.\d+"
)
_LAST_RANK = re.compile("(.*)" + WHOLE_WORD % r"rank[-_]?(\d{1,9})")
_SCHEDULERS_NAME = re.compile(r"^slurm|\.(out|err|ou|er|[oe]\d+([.-]\d+)?)(\.gz)?$")
_JOB_ID = re.compile(
    r"slurm[-_.]?(\d+(?:_\d+)?)|(?<![\d_-][-_])(?<!\d)(\d{5,9}(?:_\d{1,5})?|(?!20|0)\d{4}_\d{1,3})$"
)
# Settings and dates may stand anywhere in a name, so an id that is not last has to be long,
# no date and no round number.
_INNER_JOB_ID = re.compile(
    r"(?<![\da-z])(?<!\d[-_.])(?!(?:20)?2\d[01]\d[0-3]\d(?!\d))"
    r"([1-9]\d{5,8}(?<!000)(?:_\d{1,5})?)(?=[-_.])"
)
_LONG_NUMBER = re.compile(r"(?<![\da-z])(?:\d{5,9}(?<!000)(?:_\d{1,5})?|\d{4}_\d{1,3}$)(?![\da-z])")
_NODE = re.compile(WHOLE_WORD % r"(?:gpu|nid|dgx|cn|compute)-?\d{2,}")
_COPY = re.compile(r"log|logs|debug|nemo_log|nemo_log_0|lightning_logs|rank")
_COPY_OF_A_LAUNCH = re.compile(
    r"(?:run-(\d{8}_\d{6}-[^/]+)|(latest)-run)/files/[^/]+$|/log_(\d{10})\.txt$"
)
_PLAIN_METRICS = re.compile(
    r"metrics|trainer_log|logging|scalars|results|history|progress|stats|logs?"
    r"|(train|training|eval|val|valid|test)(_(log|logs|metrics|history|results|stats))?"
)
_GENERIC_NAME = re.compile(r"train(ing)?([-_]log)?|nohup|console|run|main|job|finetune|pretrain")
_TORCHRUN_TRY = re.compile(r"/attempt_([1-9]\d*)/\d+/[^/]+$")
_LOG_NAME = re.compile(r"\.(log|out|err|stdout|stderr|[oe]\d+)(\.gz)?$")
_EVENT_WRITER = re.compile(r"tfevents\.\d+\.(.+\.\d+)\.\d+$")


def job_folder(path: str, root: str, kind: FileKind | None) -> str:
    """The file's folder, less those that trainers make inside a job's own."""
    folder = dirname(path)
    sorted_into = _SPLIT_FOLDER if kind is FileKind.EVENTS else _STREAM_FOLDER
    is_sorted = kind is FileKind.EVENTS or scheduler_id(path) or _LONG_NUMBER.fullmatch(stem(path))
    if is_sorted and folder != root and sorted_into.fullmatch(basename(folder)):
        folder = dirname(folder)
    while len(folder) > len(root):
        if inner := _INNER_PATH.search(folder):
            folder = folder[: inner.start()]
        elif INNER_FOLDER.fullmatch(basename(folder)):
            folder = dirname(folder)
        else:
            return folder
    return root


def output_folder(checkpoint: str) -> str:
    """Takes a checkpoint's path as a log writes it. The result is as relative as that is."""
    path = normpath(checkpoint)
    folder = job_folder(join("/", path), "/", None)
    return folder if isabs(path) else folder.lstrip("/") or "."


def job_key(path: str, kind: FileKind) -> str:
    """What a file's name says of its job, once streams, ranks and extensions are taken off.

    `bert_rank0.log` gives `bert`, and `bert-412345.err` gives `job 412345 bert`. The copy that W&B
    keeps of a launch gives `copy …`, and a SummaryWriter's unnamed folder `dated …`.
    """
    if kind is FileKind.EVENTS:
        dated = next(filter(_DATED_FOLDER.fullmatch, path.split("/")[-3:-1]), None)
        return f"dated {dated}" if dated else NO_KEY
    if launch := _COPY_OF_A_LAUNCH.search(path):
        return f"copy {launch[1] or launch[2] or launch[3]}"
    name = without_rank(_PROCESS.sub("_", basename(path).lower()))
    number, name = scheduler_id(path), stem(name.rstrip("._"))
    if number is not None:
        name = _NODE.sub("", re.sub(rf"slurm|{number}", "", name))
    key = "_".join(filter(None, re.split(r"[-_. ]+", _STREAM.sub("", name))))
    if (_COPY if kind is FileKind.LOG else _PLAIN_METRICS).fullmatch(key):
        key = NO_KEY
    if number is None:
        return key
    return f"job {number}" if is_generic(key) else f"job {number} {key}"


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


def launch_of(key: str, path: str = "") -> str:
    """A name that the logs of one launch share. torchrun gives each of its tries a folder."""
    tried = _TORCHRUN_TRY.search(path)
    launch = " ".join(key.split(" ")[:2]) if has_job_id(key) else key
    return f"{launch} try {tried[1]}" if tried else launch


def is_a_later_try(path: str) -> bool:
    return _TORCHRUN_TRY.search(path) is not None


def is_launchers_log(path: str) -> bool:
    """Under submitit, Hydra's job keeps a log of its own."""
    return "/.submitit/" in path


def event_writer(path: str) -> str | None:
    """The host and the process id that an event file's name ends with."""
    found = _EVENT_WRITER.search(path)
    return found and found[1]


def scheduler_id(path: str) -> str | None:
    name = basename(path).lower()
    if not _SCHEDULERS_NAME.search(name):
        return None
    found = _JOB_ID.search(name := stem(name)) or _INNER_JOB_ID.search(name)
    return found[found.lastindex or 0] if found else None


def possible_ids(name: str) -> list[str]:
    """In any other name, such a number is a job's id only if a scheduler's log has it too."""
    return _LONG_NUMBER.findall(name)


def stem(path: str) -> str:
    name = _ROTATION.sub("", _SUBMITIT_TASK.sub(r"\1", basename(path)))
    name = _PBS_STREAM.sub(lambda job: f"-{job[1]}_{job[2] or ''}".rstrip("_"), name)
    extension = _EXTENSION.search(name.lower())
    return name[: extension.start()] if extension and extension.start() else name


def label(path: str, root: str) -> str:
    """The path as a run's `files` show it."""
    return relpath(path, dirname(root))


def named_as_log(path: str) -> bool:
    return _LOG_NAME.search(path.lower()) is not None


def has_job_id(key: str) -> bool:
    return key.startswith("job ")


def is_copy(key: str) -> bool:
    """A log with such a key probably repeats another log of the same job."""
    return key == NO_KEY or is_launch_copy(key)


def is_launch_copy(key: str) -> bool:
    """A tool such as W&B keeps one such copy of the console for each launch."""
    return key.startswith("copy ")


def is_dated(key: str) -> bool:
    return key.startswith("dated ")


def is_capture(key: str) -> bool:
    """The scheduler or the shell keeps such a log of all that a job prints."""
    return has_job_id(key) or key == "nohup"


def is_generic(key: str) -> bool:
    """Any job might give its log this name."""
    return is_copy(key) or _GENERIC_NAME.fullmatch(key) is not None
