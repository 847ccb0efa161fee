"""What is surely no log, going by its name alone. Anything else is judged by its content."""

import re
from collections.abc import Collection, Iterable

_BINARY = {
    "model weights": "bin ckpt distcp ggml gguf h5 hdf5 keras mlmodel msgpack nemo onnx pb pdopt"
    " pdparams pt pth safetensors tflite",
    "a data set": "arrow avro feather idx joblib lance lmdb mat mdb mds memmap mmap nii npy npz orc"
    " parquet pickle pkl rec tfrecord tfrecords xls xlsx",
    "media": "avi bmp dcm doc docx eps exr flac gif heic ico jpeg jpg m4a mkv mov mp3 mp4 ogg opus"
    " pdf ply png ppm ppt pptx svg tif tiff ttf wav webm webp woff woff2",
    "an archive": "7z bz2 deb egg iso jar lz4 rar sif sqsh tar tbz2 tgz txz whl xz zip zst",
    "a database": "db sqlite sqlite3 wandb",
    "compiled code": "a class cubin dll dylib exe o pyc pyd pyo so",
}
_TEXT = {
    "source code": "bash bat c cc cmake cpp css cu cuh go h hpp htm html ipynb java jinja js jsx"
    " lua mk patch pbs proto ps1 pxd py pyi pyx rs rst sbatch scss sh slurm tex ts tsx vue",
    "a temporary file": "crdownload incomplete lock orig part partial pid swo swp temp tmp",
    "a tokenizer": "model spm tiktoken vocab",
}
_NAMES = {
    "source code": "cmakelists.txt codeowners copying dockerfile license license.txt makefile"
    " manifest.in notice package-lock.json package.json pyproject.toml readme readme.md readme.txt"
    " requirements.txt setup.cfg tox.ini",
    "a tokenizer": "added_tokens.json merges.txt special_tokens_map.json tokenizer.json"
    " tokenizer_config.json vocab.json vocab.txt",
    "an index of weights": "model.safetensors.index.json pytorch_model.bin.index.json",
}
_FOLDERS = {
    "kept checkpoints": re.compile(r"_trainmon-kept"),
    "installed packages": re.compile(r"(?:site|dist)-packages|node_modules|.*\.(?:egg|dist)-info"),
    "a cache": re.compile(
        r"__pycache__|__MACOSX|lost\+found|(?:models|datasets)--.*|torchinductor_.*"
        r"|(?:hf|triton|unsloth_compiled)_cache"
    ),
}
_MARKED_FOLDERS = {
    "pyvenv.cfg": "a virtual environment",
    "conda-meta": "a virtual environment",
    "CACHEDIR.TAG": "a cache",
}
_DATA_SHARD = re.compile(r"[-.]\d{3,}-of-\d{3,}(?:\.|$)")
_SQLITE_SIDE = re.compile(r"-(?:wal|shm|journal)$")
_LIKELY_LOG = re.compile(
    r"\.(?:log|out|err|[oe]\d+)(?:\.|$)|(?<![a-z])logs?(?![a-z])|tfevents|metrics|trainer_state"
    r"|std(?:out|err)|\.ya?ml$|^\D*(?:result|output|loss|history|progress)\D*$"
)


def _inverted(table: dict[str, str]) -> dict[str, str]:
    return {word: reason for reason, words in table.items() for word in words.split()}


_BINARY_SUFFIXES, _TEXT_SUFFIXES, _WHOLE_NAMES = map(_inverted, (_BINARY, _TEXT, _NAMES))


def file_reason(name: str, *, named: bool) -> str | None:
    """A file that the user named is refused only if it cannot be text."""
    if "tfevents" in name and not name.startswith("."):
        return None  # Its name may end in the host's, and that in anything.
    name = name.lower().removesuffix(".gz")
    suffix = name.rpartition(".")[2] if "." in name else ""
    if named or suffix in _BINARY_SUFFIXES:
        return _BINARY_SUFFIXES.get(suffix)
    if name.startswith("."):
        return "a hidden file"
    if name.endswith("~"):
        return "a temporary file"
    if _DATA_SHARD.search(name) and not is_likely_log(name):
        return "a data set"
    return _TEXT_SUFFIXES.get(suffix) or _WHOLE_NAMES.get(name)


def bulk_data(names: Iterable[str]) -> dict[str, list[str]]:
    """Media and data by reason. They come by the million, so this is all that is spent on them."""
    found: dict[str, list[str]] = {"media": [], "a data set": []}
    for name in names:
        _, dot, suffix = name.rpartition(".")
        reason = _BINARY_SUFFIXES.get(suffix.lower())
        if dot and reason in found and "tfevents" not in name:
            found[reason].append(name)
    return found


def is_open_database(name: str, siblings: Collection[str]) -> bool:
    """Our own may have any name, and closing any descriptor of it would drop SQLite's locks."""
    stem = _SQLITE_SIDE.sub("", name)
    return stem in siblings and (stem != name or f"{stem}-wal" in siblings)


def folder_reason(name: str) -> str | None:
    if name.startswith("."):
        return None if name in (".hydra", ".submitit") else "a hidden folder"
    return next((reason for reason, pattern in _FOLDERS.items() if pattern.fullmatch(name)), None)


def marked_reason(entries: Collection[str]) -> str | None:
    """Why a folder is left out, going by what lies in it."""
    return next((reason for marker, reason in _MARKED_FOLDERS.items() if marker in entries), None)


def is_likely_log(name: str) -> bool:
    """Such files come first when there are too many."""
    return _LIKELY_LOG.search(name.lower()) is not None
