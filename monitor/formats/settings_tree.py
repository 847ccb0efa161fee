"""Finds a setting by the end of its path, however deep a framework nests it."""

import math
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

MAX_DEPTH = 8
MAX_SETTINGS = 50_000
"""Also bounds the work on YAML aliases that multiply or refer to themselves."""
_MAX_REFERENCE_HOPS = 8
_MAX_VALUE_CHARS = 4096

_Path = tuple[str, ...]
_T = TypeVar("_T")

# Wrappers that carry no meaning: W&B's `value`, LightningCLI's `init_args`, YAML's merge key.
_WRAPPERS = frozenset({"value", "init_args", "<<", ""})
# Sections whose `max_steps`, `lr` or `dtype` are not those of the training loop.
_FOREIGN_SECTION = re.compile(
    r"(?:^|_)(?:eval\w*|val|valid\w*|test\w*|profil\w*|generat\w*|infer\w*|sampl\w*|envs?"
    r"|environment|rollout|reward|ref|teacher|critic|discriminator|diffusion|noise|ema|swa"
    r"|data\w*|quant\w*|vllm|wandb|tensorboard|prun\w*|sweep\w*|hydra|curriculum\w*|autotuning"
    r"|compression|agent|search)(?:$|_)"
)
_REFERENCE = re.compile(r"\$\{([^${}]*)\}")
_WORD_BREAK = re.compile(r"[-\s]+")
_PATH_BREAK = re.compile(r"[./]")
_UNSET = frozenset({"", "none", "null", "~", "???", "auto"})
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,\s]\d{3})+")
_ENUM_REPR = re.compile(r"<[\w.]+: '(.*)'>|[A-Z]\w+\.([A-Z_]+)")


class SettingsTree:
    """Keys are matched in lower case, with `-` and blanks as `_`, and `.` or `/` as nesting."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._values: dict[_Path, object] = {}
        self._paths_by_key: dict[str, list[_Path]] = {}
        for path, value in _leaves(settings):
            if path not in self._values:
                self._values[path] = value
                self._paths_by_key.setdefault(path[-1], []).append(path)

    def has(self, *names: str) -> bool:
        """Whether one of these is mentioned, even as unset."""
        return any(self._paths(name) for name in names)

    def has_section(self, name: str) -> bool:
        return any(name in path[:-1] for path in self._values)

    def first(self, read: Callable[[object], _T | None], *names: str) -> _T | None:
        """The first value that `read` accepts: the shallowest, then in the order of `names`."""
        found = [
            (len(path) - name.count("."), rank, path)
            for rank, name in enumerate(names)
            for path in self._paths(name)
        ]
        for *_, path in sorted(found, key=lambda match: match[:2]):
            value = read(self._resolved(path, _MAX_REFERENCE_HOPS))
            if value is not None:
                return value
        return None

    def _paths(self, name: str) -> list[_Path]:
        ending = tuple(name.split("."))
        return [
            path
            for path in self._paths_by_key.get(ending[-1], ())
            if path[-len(ending) :] == ending
            and not any(_FOREIGN_SECTION.search(section) for section in path[: -len(ending)])
        ]

    def _resolved(self, path: _Path, hops: int) -> object:
        """The value with Hydra's `${…}` filled in; None if that takes a resolver or never ends."""
        value = self._values.get(path)
        if not isinstance(value, str) or "${" not in value:
            return value
        references = _REFERENCE.findall(value)
        if not hops or len(value) > _MAX_VALUE_CHARS or not references:
            return None
        # Sharing out the hops keeps references that multiply from taking exponential time.
        hops = (hops - 1) // len(references)
        targets = {text: self._resolved(_target(path, text), hops) for text in references}
        if None in targets.values():
            return None
        filled = _REFERENCE.sub(lambda match: str(targets[match[1]]), value)
        return None if "${" in filled else filled


def _split(key: object) -> _Path:
    words = _WORD_BREAK.sub("_", str(key).strip().strip("'\"").lstrip("-").lower())
    return tuple(part for part in _PATH_BREAK.split(words) if part not in _WRAPPERS)


def _target(origin: _Path, reference: str) -> _Path:
    levels_up = len(reference) - len(reference.lstrip("."))
    return (origin[:-levels_up] if levels_up else ()) + _split(reference)


def _leaves(settings: Mapping[str, object]) -> Iterator[tuple[_Path, object]]:
    queue: deque[tuple[_Path, int, object]] = deque([((), 0, settings)])
    budget = MAX_SETTINGS
    while queue:
        path, depth, node = queue.popleft()
        if isinstance(node, Mapping):
            children = ((path + _split(key), child) for key, child in node.items())
        elif isinstance(node, list) and path[-1:] == ("devices",):
            yield path, len(node)  # Lightning takes a list of GPUs in place of their number.
            continue
        elif isinstance(node, list | tuple):
            children = ((path, child) for child in node)
        else:
            if path:
                yield path, node
            continue
        if depth < MAX_DEPTH and len(node) <= budget:
            budget -= len(node)
            queue.extend((where, depth + 1, child) for where, child in children)


def as_text(value: object) -> str | None:
    if value is None or isinstance(value, bool):
        return None
    text = str(value).strip().rstrip(",").strip("'\"“”‘’").strip()
    return None if text.lower() in _UNSET or len(text) > _MAX_VALUE_CHARS else text


def as_word(value: object) -> str | None:
    """A choice in lower case, also from an enum's repr. YAML reads a bare `no` as False."""
    text = "no" if value is False else as_text(value)
    if text is None:
        return None
    enum = _ENUM_REPR.fullmatch(text)
    return unicodedata.normalize("NFKC", enum[1] or enum[2] if enum else text).lower().rstrip(".")


def as_switch(value: object) -> bool | None:
    return value if isinstance(value, bool) else _SWITCHES.get(as_word(value) or "")


def as_number(value: object) -> float | None:
    """A finite number, also from text: `2e-4`, `12,000`, `0,5` and fairseq's `[0.001]`."""
    text = (as_text(value) or "").strip("[]").replace("−", "-")
    text = re.sub(r"[,\s]", "", text) if _GROUPED.fullmatch(text) else text.replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def as_positive(value: object) -> float | None:
    number = as_number(value)
    return number if number is not None and number > 0 else None
