"""Any first bytes, under any name, get an answer."""

from fuzz import samples
from monitor.formats import sniff
from tests.support import checkpoints, event_files

IS_TEXT = True
_NAMES = ("train.log", "metrics.csv", "config.yaml", "data.json", "a.jsonl", "notes.txt", "x")


def seeds():
    texts = [text.encode() for text in (*samples.LOGS, *samples.TABLES, *samples.DOCUMENTS)]
    return [*texts, event_files.VERSION, checkpoints.safetensors(), checkpoints.torch_zip()]


def check(data):
    name = _NAMES[len(data) % len(_NAMES)]
    sniff(name, data, whole=False)
    assert sniff(name, data, whole=True) is not None
