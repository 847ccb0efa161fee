"""Knows a run again when its folder is renamed, as people do before a relaunch."""

from collections.abc import Sequence

from monitor.model.files import Cursor
from monitor.pipeline.followed_file import FollowedFile


class Moves:
    def __init__(self) -> None:
        self._read: dict[int | None, tuple[int, str, Cursor]] = {}
        """For each inode, its run, its path and how far it was read."""

    def note(self, run_id: int, files: Sequence[FollowedFile]) -> None:
        for file in filter(_has_identity, files):
            self._read[file.cursor.inode] = (run_id, file.path, file.cursor)

    def origin(self, files: Sequence[FollowedFile]) -> int | None:
        """The run that all these logs were read as under other paths, if none has grown since."""
        origins = {self._run_that_read(file) for file in filter(_has_identity, files)}
        return origins.pop() if len(origins) == 1 else None

    def _run_that_read(self, file: FollowedFile) -> int | None:
        if file.cursor.inode not in self._read:
            return None
        run_id, path, then = self._read[file.cursor.inode]
        now = file.cursor
        is_same = (then.tail_digest, then.modified) == (now.tail_digest, now.modified)
        return run_id if is_same and path != file.path else None


def _has_identity(file: FollowedFile) -> bool:
    """An empty log has none, nor has a file that is read whole."""
    return file.cursor.inode is not None and file.cursor.offset > 0
