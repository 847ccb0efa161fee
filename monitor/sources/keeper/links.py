"""One checkpoint's copy by hard links, with a list of what we made so that only that is removed."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

FOLDER = "_trainmon-kept"
"""The Trainer's `push_to_hub` uploads all of its output folder but `_*` and `checkpoint-*`."""
_LIST_SUFFIX = ".links.json"
MAX_FILES = 100_000


class _File(msgspec.Struct, frozen=True, array_like=True):
    inode: int
    size: int
    modified_ns: int


class _Made(msgspec.Struct):
    files: dict[str, _File]
    """By path from the checkpoint's parent folder, which is also the path from ours."""
    complete: bool = False


def kept_names(parent: Path) -> set[str]:
    # Release 0.1 kept its copies under a name that is uploaded.
    with contextlib.suppress(OSError):
        (parent / ".trainmon-kept").rename(parent / FOLDER)
    lists = (parent / FOLDER).glob(f"*{_LIST_SUFFIX}")
    return {path.name.removesuffix(_LIST_SUFFIX) for path in lists}


@contextlib.contextmanager
def locked(parent: Path) -> Iterator[None]:
    """Two daemons may watch one job, and each would take the other's half-made copy for a wreck."""
    folder = os.open(parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some shared file systems cannot lock a folder.
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


class Copy:
    def __init__(self, original: Path) -> None:
        self._original = original
        self._home = original.parent / FOLDER
        self._list = self._home / (original.name + _LIST_SUFFIX)
        self.path = self._home / original.name

    def is_sound(self) -> bool:
        """A file that the trainer writes again in place changes under all its links."""
        made = self._read_list()
        if made is None or not made.complete:
            return False
        return all(_describe(self._home / name) == file for name, file in made.files.items())

    def make(self, least_bytes: int) -> None:
        """Brings the copy up to date. Raises OSError, leaving any sound copy as it was."""
        files = self._original_files()
        if not files or sum(file.size for file in files.values()) < least_bytes:
            return  # The trainer is deleting it.
        made = self._read_list()
        if made and self.is_sound():
            if files.items() <= made.files.items():
                return
            if all(made.files.get(name, file) == file for name, file in files.items()):
                self._link({**made.files, **files})  # A slower rank has added its files.
                return
        self.remove()
        if os.path.lexists(self.path) or os.path.lexists(self._list) or self._home.is_symlink():
            raise OSError(f"{self.path} is in the way, and trainmon did not make it")
        try:
            self._link(files)
        except OSError:
            self.remove()
            raise

    def remove(self) -> None:
        made = self._read_list()
        if made is None:
            return
        folders: set[Path] = set()
        for name, file in made.files.items():
            link = self._home / name
            if link.resolve() != self._home.resolve() / name:
                continue  # Someone has put a symlink on the way.
            if (found := _describe(link)) and found.inode == file.inode:
                link.unlink()
            folders.update(self._home / parent for parent in Path(name).parents)
        self._list.unlink()
        for folder in sorted({self._home, *folders}, reverse=True):
            with contextlib.suppress(OSError):  # It still holds something.
                folder.rmdir()

    def _link(self, files: dict[str, _File]) -> None:
        # Listed first, so that a crash leaves no link that we could not own up to.
        self._write_list(_Made(files))
        for name in files:
            link = self._home / name
            if not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                os.link((self._original.parent / name).resolve(), link)
        self._write_list(_Made(files, complete=True))

    def _original_files(self) -> dict[str, _File]:
        paths = [self._original] if self._original.is_file() else []
        for folder, _, names in os.walk(self._original):
            paths += [Path(folder, name) for name in names]
            if len(paths) > MAX_FILES:
                raise OSError(f"it has more than {MAX_FILES:,} files")
        parent = self._original.parent
        return {str(path.relative_to(parent)): file for path in paths if (file := _describe(path))}

    def _read_list(self) -> _Made | None:
        try:
            made = msgspec.json.decode(self._list.read_bytes(), type=_Made)
        except (OSError, msgspec.DecodeError):
            return None
        paths = [Path(name).parts for name in made.files]
        inside = all(parts[:1] == (self.path.name,) and ".." not in parts for parts in paths)
        return made if inside and not self._home.is_symlink() else None

    def _write_list(self, made: _Made) -> None:
        self._home.mkdir(exist_ok=True)
        draft = self._list.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.write(msgspec.json.encode(made))
        draft.replace(self._list)


def _describe(path: Path) -> _File | None:
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _File(found.st_ino, found.st_size, found.st_mtime_ns)
