"""Finds a job's output folders in its command, since many trainers never print them."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from itertools import pairwise
from string import Template

MAX_SCRIPT_BYTES = 2**20

_OUTPUT_FLAG = re.compile(r"(?:--)?(?:output[-_]dir|out[-_]dir|work[-_]dir|save[-_]dir)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)


def in_command(words: Iterable[str]) -> list[str]:
    """From `--output_dir out`, `--output-dir=out`, Hydra's `output_dir=out` and the like."""
    words = list(words)
    pairs = [*pairwise(words), *(word.partition("=")[::2] for word in words)]
    return list(dict.fromkeys(v for flag, v in pairs if _OUTPUT_FLAG.fullmatch(flag) and v))


def in_script(path: str, variables: Mapping[str, str]) -> list[str]:
    """Nothing is run, so only folders that need no more than plain variables are found."""
    try:
        with open(path, "rb") as file:
            text = os.fsdecode(file.read(MAX_SCRIPT_BYTES)).replace("\\\n", " ")
    except OSError:
        return []
    known, words = dict(variables), []
    for line in text.splitlines():
        try:
            parts = shlex.split(line, comments=True)
        except ValueError:
            continue  # A quotation goes on over several lines.
        for word in (Template(part).safe_substitute(known)[:4096] for part in parts):
            if assignment := _ASSIGNMENT.fullmatch(word):
                known[assignment[1]] = assignment[2]
            words.append(word)
    named = (folder for folder in in_command(words) if not re.search(r"[$`*?\0]", folder))
    return list(map(os.path.expanduser, named))
