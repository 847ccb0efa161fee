"""Writes the demo's story to disk at the pace of a job."""

import json
import logging
import threading
import time
from datetime import datetime
from pathlib import Path

from monitor.cli.demo.story import STEP_SECONDS, Story

_WEIGHT_BYTES = 2**16

log = logging.getLogger(__name__)


class MadeUpJob:
    def __init__(self, folder: Path, speed: float) -> None:
        folder.mkdir()
        self.folder = folder
        self._step_seconds = STEP_SECONDS / speed
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="demo", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        try:
            self._train()
        except OSError as error:
            log.error("the demo cannot write to %s: %s", self.folder, error.strerror)

    def _train(self) -> None:
        began = time.monotonic()
        with (self.folder / "train.log").open("wb", buffering=0) as console:
            for step in Story(self.folder, datetime.now()):
                wait = began + step.number * self._step_seconds - time.monotonic()
                if self._stopping.wait(min(wait, threading.TIMEOUT_MAX)):
                    return
                console.write(step.printed.encode(errors="surrogateescape"))
                if step.saved_state is not None:
                    _save(self.folder / f"checkpoint-{step.number}", step.saved_state)
        log.info("the job has died; for its post-mortem, run `trainmon scan %s`", self.folder)


def _save(checkpoint: Path, state: str) -> None:
    tensor = {"dtype": "F16", "shape": [_WEIGHT_BYTES // 2], "data_offsets": [0, _WEIGHT_BYTES]}
    header = json.dumps({"lm_head.weight": tensor}).encode()
    checkpoint.mkdir()
    weights = len(header).to_bytes(8, "little") + header + bytes(_WEIGHT_BYTES)
    (checkpoint / "model.safetensors").write_bytes(weights)
    (checkpoint / "trainer_state.json").write_text(state)
