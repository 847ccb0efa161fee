"""Random writes, rotations, overwrites and restarts, against what the writer knows it wrote."""

import gzip
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.support.following import Reader, append, write

BANNER = b"the same banner at every launch\n" * 3


class RotatingLog(RuleBasedStateMachine):
    @initialize(limit=st.sampled_from([61, 1000, 100_000]))
    def begin(self, limit):
        self.folder = Path(tempfile.mkdtemp())
        self.log = write(self.folder / "train.log", b"")
        self.reader = Reader(self.folder, limit=limit)
        self.launches = [b""]
        self.line_count = 0
        self.generation_count = 0
        self.clock = 1_000_000
        self.write_lines(1)
        self.read()

    def teardown(self):
        if hasattr(self, "folder"):
            self.read()
            shutil.rmtree(self.folder)

    def fresh_lines(self, count):
        self.line_count += count
        return b"".join(b"line %d\n" % n for n in range(self.line_count - count, self.line_count))

    def touch(self):
        """Steps come faster than the file system's clock ticks, as real rotations never do."""
        self.clock += 1
        os.utime(self.log, (self.clock, self.clock))

    def make_room(self):
        for number in range(self.generation_count, 0, -1):
            for suffix in ("", ".gz"):
                if (old := self.folder / f"train.log.{number}{suffix}").exists():
                    old.rename(self.folder / f"train.log.{number + 1}{suffix}")
        self.generation_count += 1
        return self.folder / "train.log.1"

    @rule(count=st.sampled_from([1, 3, 700]))
    def write_lines(self, count):
        data = self.fresh_lines(count)
        append(self.log, data)
        self.touch()
        self.launches[-1] += data

    @rule()
    def rotate_by_rename(self):
        self.log.rename(self.make_room())
        write(self.log, b"")
        self.touch()

    @rule()
    def rotate_by_copy(self):
        shutil.copy2(self.log, self.make_room())
        write(self.log, b"")
        self.touch()

    @precondition(lambda self: (self.folder / "train.log.1").exists())
    @rule()
    def compress(self):
        old = self.folder / "train.log.1"
        shutil.copystat(old, write(self.folder / "train.log.1.gz", gzip.compress(old.read_bytes())))
        old.unlink()

    @rule()
    def rsync(self):
        shutil.copy2(self.log, self.folder / ".incoming").rename(self.log)

    @precondition(lambda self: self.log.stat().st_size)
    @rule(count=st.sampled_from([1, 900]))
    def overwrite(self, count):
        self.read()  # What is overwritten unread is lost to any reader.
        self.launches.append(BANNER + self.fresh_lines(count))
        write(self.log, self.launches[-1])
        self.touch()

    @rule()
    def restart(self):
        self.reader.restart()

    @rule()
    def read(self):
        assert self.reader.survey().launches == {str(self.log): self.launches}


TestRotatingLog = RotatingLog.TestCase
TestRotatingLog.settings = settings(
    max_examples=80, stateful_step_count=25, derandomize=True, deadline=None, database=None
)
