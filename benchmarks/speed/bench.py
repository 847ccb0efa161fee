"""What every measure works with: made logs, mtail, and trainmon as pip would install it."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.speed import shapes
from tests.support.daemon import Daemon


class BenchError(Exception):
    """Something is missing, or a program gave a wrong answer, so its figure would mean nothing."""


@dataclass(frozen=True)
class MadeLog:
    path: Path
    answers: Mapping[str, float]
    """As make_log.py printed them."""

    def check(self, run: Mapping[str, Any]) -> None:
        loss = run["metrics"]["loss"]
        found = {"last_step": run["step"], "loss_points": loss["count"], "last_loss": loss["last"]}
        if found != self.answers or run["alerts"]:
            raise BenchError(
                f"{self.path.name}: wanted {self.answers} and no alert, "
                f"but trainmon found {found} and {run['alerts']}"
            )


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def with_bytecode(folder: Path) -> dict[str, str]:
    """Variables that keep compiled modules, as pip does, whatever this shell's own setting is."""
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}


class Bench:
    def __init__(
        self, folder: Path, scratch: Path | None, kit: Path, mtail: str | None, scale: float
    ) -> None:
        self._folder, self._keeps_logs = folder, scratch is not None
        self._scratch = (scratch or folder).resolve()
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._kit, self._mtail, self.scale = kit, mtail, scale
        self.variables = with_bytecode(folder) | {"GOMAXPROCS": "1"}

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Beside the logs, so that they can be linked into it."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            yield Path(name)

    @contextmanager
    def log(self, shape: str, megabytes: int) -> Iterator[MadeLog]:
        size = f"{megabytes * self.scale:g}"
        ending = shapes.SHAPES[shape][1] if shape in shapes.SHAPES else "log"
        path, answers = (self._scratch / f"{shape}-{size}.{end}" for end in (ending, "json"))
        if not (path.exists() and answers.exists()):
            say(f"making {path.name}")
            answers.unlink(missing_ok=True)
            if shape in shapes.SHAPES:
                answers.write_text(json.dumps(shapes.write(shape, float(size), path)))
            else:
                script = self._in_kit("make_log.py")
                answers.write_bytes(_run(sys.executable, script, shape, size, path))
        try:
            yield MadeLog(path, json.loads(answers.read_bytes()))
        finally:
            if not self._keeps_logs:
                path.unlink()

    def daemon(self, command: str, *arguments: object, folder: Path) -> Daemon:
        database = ("--db", folder / "trainmon.db")
        return Daemon(command, *arguments, *database, state=folder / "state", env=self.variables)

    def mtail(self, shape: str = "") -> list[str]:
        """Its command, which listens on loopback only."""
        program = shape if shape in ("loop", "jsonl") else "training"
        return [
            self._mtail_path,
            *("-address", "127.0.0.1", "-port", "0", "-logtostderr"),
            *("-progs", str(self._in_kit(f"{program}.mtail"))),
        ]

    @cached_property
    def _mtail_path(self) -> str:
        program = shutil.which(self._mtail or "mtail")
        if self._mtail and not program:
            raise BenchError(f"{self._mtail}: no such program")
        return program or self._unpack_mtail()

    def _unpack_mtail(self) -> str:
        """Installing the package would start its service."""
        root = self._scratch / "mtail"
        if not root.exists():
            if not shutil.which("apt-get"):
                raise BenchError("mtail is not on PATH; give its path with --mtail")
            _run("apt-get", "download", "mtail", cwd=self._folder)
            _run("dpkg", "-x", next(self._folder.glob("mtail_*.deb")), root)
        return str(root / "usr" / "bin" / "mtail")

    def _in_kit(self, name: str) -> Path:
        if not (self._kit / name).is_file():
            raise BenchError(f"{self._kit / name}: no such file; give its folder with --kit")
        return self._kit / name


def _run(*command: str | Path, cwd: Path | None = None) -> bytes:
    done = subprocess.run(command, cwd=cwd, capture_output=True)
    if done.returncode:
        raise BenchError(f"{' '.join(map(str, command))}: {done.stderr.decode().strip()}")
    return done.stdout
