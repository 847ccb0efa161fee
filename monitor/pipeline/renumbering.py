"""Gives a run's saved state the ids that its files have in another database."""

import json
from collections.abc import Mapping
from typing import Any

_BY_SOURCE = ("lanes", "files")


def renumber_sources(state: str, ids: Mapping[int, int]) -> str:
    def renumbered(name: str, value: Any) -> Any:
        if name in _BY_SOURCE and isinstance(value, dict):
            return {str(ids.get(int(old), old)): each for old, each in value.items()}
        if name == "tellers":
            return {metric: ids.get(old, old) for metric, old in value.items()}
        is_id = name in ("source_id", "first_with_nan") or name.endswith("_source")
        return ids.get(value, value) if is_id else value

    def visit(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: renumbered(name, value) for name, value in fields.items()}

    return json.dumps(json.loads(state, object_hook=visit))
