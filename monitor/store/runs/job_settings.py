"""Every setting that a job's files have shown, flat and with secrets masked."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from sqlalchemy import Connection, select

from monitor.model.secrets import MASK, mask
from monitor.store.engine.tables import job_settings, runs, sources
from monitor.store.engine.text import plain

Value = str | int | float | bool | None

MAX_SETTINGS = 2000
MAX_CHARS = 500
_MAX_DEPTH = 8
_MAX_NODES = 50_000
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d*)?(?:e[-+]?\d+)?", re.IGNORECASE)
_SECRET_SECTION = re.compile(r"(?:^|[._])(?:secrets?|credentials?|passwords|api_keys)\.", re.I)


def save(
    connection: Connection, source_id: int, given: Mapping[str, object], *, replace: bool
) -> None:
    """A config file's settings replace its earlier ones; a log's dumps add up."""
    own = job_settings.c.source_id == source_id
    earlier = None if replace else connection.scalar(select(job_settings.c.settings).where(own))
    settings = json.loads(earlier or "{}")
    for key, value in islice(_leaves("", given, 0), _MAX_NODES):
        if key and (key in settings or len(settings) < MAX_SETTINGS):
            settings[mask(key)[:MAX_CHARS]] = _shown(key, value)
    connection.execute(job_settings.delete().where(own))
    connection.execute(
        job_settings.insert().values(source_id=source_id, settings=json.dumps(settings))
    )


def of_runs(connection: Connection, run_ids: Sequence[int]) -> dict[int, dict[str, Value]]:
    """By name. Where two files disagree, the one that was found later wins."""
    found: dict[int, dict[str, Value]] = {}
    for run_id, stored in connection.execute(
        select(sources.c.run_id, job_settings.c.settings)
        .join_from(sources, job_settings)
        .where(sources.c.run_id.in_(run_ids))
        .order_by(sources.c.id)
    ):
        found.setdefault(run_id, {}).update(json.loads(stored))
    # These few may come from a banner or a bar, where no dump of settings was printed.
    understood = select(runs.c.id, runs.c.config).where(runs.c.id.in_(run_ids))
    for run_id, config in connection.execute(understood):
        settings = found.setdefault(run_id, {})
        for key, value in json.loads(config).items():
            settings.setdefault(key, _shown(key, value))
    return {run_id: dict(sorted(settings.items())) for run_id, settings in found.items()}


def _leaves(path: str, node: object, depth: int) -> Iterator[tuple[str, object]]:
    """Sections come too, with no key, so that YAML aliases that multiply can be cut short."""
    if isinstance(node, Mapping):
        children = list(node.items())
    elif isinstance(node, list) and any(isinstance(each, Mapping | list) for each in node):
        children = list(enumerate(node))
    else:
        yield path, node
        return
    yield "", None
    for key, child in children if depth < _MAX_DEPTH else ():
        # W&B wraps each setting in `value`.
        where = path if key == "value" and path else f"{path}.{key}".lstrip(".")
        yield from _leaves(plain(where), child, depth + 1)


def _shown(key: str, value: object) -> Value:
    """The same however it was written, so that `1e-4` in a log equals `0.0001` in a file."""
    text = plain(str(value)).strip()[: 8 * MAX_CHARS]
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    masked = mask(text)
    # A value may be a secret only by its key, as after `password`.
    named = f'{key}="{masked[:MAX_CHARS].replace(chr(34), "")}"'
    if _SECRET_SECTION.search(key) or mask(named) != named:
        return MASK
    # A longer number, such as a seed, stays text: JSON readers would round it.
    if _NUMBER.fullmatch(text) and abs(number := float(text)) < 2**53:
        return int(number) if number.is_integer() else number
    return masked[:MAX_CHARS]
