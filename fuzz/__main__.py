"""python -m fuzz TARGET FOLDER [libFuzzer's options]"""

import importlib
import pkgutil
import random
import sys
import traceback
from hashlib import sha1
from pathlib import Path

import atheris

from fuzz import TARGETS
from fuzz.extremes import mutate

MAX_INPUT_BYTES = 4096


def main(target, folder, options):
    with atheris.instrument_imports(include=["monitor"], enable_loader_override=False):
        harness = importlib.import_module(f"fuzz.{target}")
        _import_lazy_formats()
    corpus = folder / target
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in harness.seeds():
        (corpus / sha1(seed).hexdigest()).write_bytes(seed)
    seen = set()

    def check(data):
        """libFuzzer would stop at the first finding; this keeps one input for each and goes on."""
        try:
            harness.check(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), frame.filename, frame.lineno)) not in seen:
                seen.add(kind)
                finding = folder / f"finding-{target}-{sha1(data).hexdigest()[:8]}"
                finding.write_bytes(data)
                print(f"FINDING {finding}\n{traceback.format_exc(-4)}", flush=True)

    def mutator(data, max_size, seed):
        chance = random.Random(seed)
        if harness.IS_TEXT and chance.random() < 0.6:
            return mutate(data, chance)[:max_size]
        return atheris.Mutate(data, max_size)

    limits = [f"-max_len={MAX_INPUT_BYTES}", "-timeout=20", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], *limits, *options, str(corpus)], check, custom_mutator=mutator)
    atheris.Fuzz()


def _import_lazy_formats():
    formats = importlib.import_module("monitor.formats")
    for module in pkgutil.walk_packages(formats.__path__, "monitor.formats."):
        importlib.import_module(module.name)


if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"usage: {__doc__}\ntargets: {', '.join(TARGETS)}")
main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
