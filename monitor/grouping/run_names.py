"""What a run is called."""

import re
from collections.abc import Iterable
from posixpath import basename, dirname, relpath

from monitor.grouping import file_names, layout
from monitor.grouping.job import Job

_GENERIC_FOLDER = re.compile(r"out(puts?)?(_dir)?|results?|saves?|lightning_logs")
_VERSION = re.compile(r"version_\d+")
_COLLECTIONS = re.compile(r"^((runs|outputs?|logs|jobs|experiments|results|saves)/)+")


def of_folder(folder: str, root: str) -> str:
    """Its path below the watched folder, less the parts that every project has."""
    version = basename(folder) if _VERSION.fullmatch(basename(folder)) else None
    if version:
        folder = dirname(folder)
    while dirname(folder) != "/" and is_generic_folder(basename(folder)):
        folder = dirname(folder)
    name = relpath(folder, root) if len(folder) > len(root) else basename(folder) or "run"
    name = _COLLECTIONS.sub("", name)
    return f"{name}/{version}" if version else name


def of_file(path: str, key: str, folder: str, root: str, *, crowded: bool) -> str:
    """The folder's name, or the file's where that says more. Jobs share a `crowded` folder."""
    place = of_folder(folder, root)
    if layout.is_dated(key) or layout.is_launch_copy(key):
        return f"{place}/{key.partition(' ')[2]}" if crowded else place
    name = layout.stem(path)
    if (rank := layout.rank_in(dirname(path), folder)) is not None and crowded:
        name = f"rank{rank}"
    elif key == layout.NO_KEY and not (crowded and layout.rank_in(path, folder)):
        return place
    if layout.has_job_id(key):
        return name
    if folder != root:
        return f"{place}/{name}" if crowded else place
    return place if layout.is_generic(key) and not crowded else name


def of_chain(name: str, job: Job, root: str) -> str:
    """Takes the first launch's number out of the name of a run that has had several."""
    _, number, task = file_names.name_and_number(job.first_key)
    has_next = any(file_names.name_and_number(key)[1] > number for key in job.log_keys[1:])
    if not number or not (has_next or layout.has_job_id(job.first_key)):
        return name
    place, _, own = name.rpartition("/")
    rest, found = re.subn(rf"[-_.]?(?<!\d)0*{number}{task}(?!\d)", "", own)
    rest = rest.strip("-_.")
    if not found:
        return name
    if rest.lower() == "slurm" or layout.is_generic(rest.lower()):
        outputs = (basename(output) for output in job.outputs)
        telling = (output for output in outputs if not is_generic_folder(output))
        return next(telling, of_folder(job.folder, root)) + task
    return f"{place}/{rest}{task}".lstrip("/")


def is_crowded(key: str, other_keys: Iterable[str]) -> bool:
    """Whether another job in the folder has as good a claim to the folder's name."""
    if layout.is_dated(key) or layout.is_launch_copy(key):
        return any(other.split(" ")[0] == key.split(" ")[0] for other in other_keys)
    logs = (other for other in other_keys if not (layout.is_copy(other) or layout.is_dated(other)))
    return any(map(layout.is_generic, logs)) if layout.is_generic(key) else any(logs)


def is_generic_folder(name: str) -> bool:
    return bool(_GENERIC_FOLDER.fullmatch(name) or layout.INNER_FOLDER.fullmatch(name))
