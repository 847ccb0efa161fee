"""Where the reading of one console log or JSON Lines file stood.

The learner starts with no templates. Fields that were left at their defaults were not saved.
"""

import base64
import json
import re
from typing import Any

_Json = dict[str, Any]
_UNKNOWN_YEAR = 2000
_LOSS_AUTHORITY = 4
_CLOCK = "month minute_of_day:since_midnight last_pair day_first shift"
_LOG = (
    "formats config trainer resumed epoch epochs moves losses phase failed failed_at_move finished"
)
_BAR = (
    "authority labelled nested moves logged_step:logged_count longest_done shares_steps may_repeat"
)
_DEEPSPEED = (
    "rank skips_announced:announced overflowed_at kept_at scale skipped:skips_so_far "
    "engine_logs:visible"
)
_HEADING = re.compile(r"(?:\[epoch=\d+\])?\[(?:step|batch|token|sample)=[^\]]*\]:?$")


def convert(old: str, cursor: str) -> str:
    front, _, inner = old.partition("\n")
    state = json.loads(inner)
    log, formats = state.get("log", {}), state.get("formats", {})
    tail = base64.b64decode(state.get("tail", "Cg=="))[1:]
    reader = {
        "log": _log(log, state.get("clock", {}), formats),
        "blocks": _blocks(formats),
        "bars": _bars(log, formats.get("tqdm", {})),
        "dicts": _renamed(formats.get("Hugging Face Trainer", {}), "evaluation"),
        "overflows": log.get("skips", {}) | _renamed(formats.get("DeepSpeed", {}), _DEEPSPEED),
        "learner": _learner(log, formats.get("training loop", {})),
    }
    new = _renamed(state, "skipping envelope screen model_lines skipped") | {
        "version": 2,
        "tail": base64.b64encode(tail).decode(),
        "offset": json.loads(cursor).get("offset", 0) - len(tail),
        "reader": reader,
    }
    return f"{front}\n{json.dumps(new)}"


def _log(old: _Json, clock: _Json, formats: _Json) -> _Json:
    year, leader = clock.get("last_year", _UNKNOWN_YEAR), old.get("leader", "")
    log = _renamed(old, _LOG) | {"began": bool(old.get("step")), "at": _position(old)}
    log["clock"] = _renamed(clock, _CLOCK) | {
        "year": clock.get("assumed_year", year),
        "dated": year != _UNKNOWN_YEAR,
        "relied_on": year == _UNKNOWN_YEAR and bool(clock) and bool(old.get("moves")),
        "midnight": clock.get("days", 0) * 86400,
    }
    log["header"] = formats.get("table", {}).get("columns") or _yolo_header(formats)
    if epochs := formats.get("MMEngine", {}).get("epochs"):
        log["config"] = log.get("config", {}) | {"epochs": epochs}
    if leader == "bar" or old.get("authority", 0) >= _LOSS_AUTHORITY:
        name = {"bar": "bar", "user": "pattern"}.get(leader, "lines")
        log |= {"leader": name, "authority": old["authority"]}
    if "Ultralytics" in formats:  # Its rows are read as a bar now.
        log |= {"leader": "", "authority": 0}
    if held := old.get("held"):
        at = log["at"]
        log["held_row"] = {
            "metrics": {name: [value] for name, value in held["metrics"].items()},
            "lines": [held["line"]],
            "counters": [at["counter"]],
            "epochs": None if at["epoch"] is None else [at["epoch"]],
            "unit": at["unit"],
            "size": at["size"],
        }
    return log


def _yolo_header(formats: _Json) -> list[str]:
    columns = formats.get("Ultralytics", {}).get("columns")
    return ["Epoch", "GPU_mem", *columns] if columns else []


def _position(log: _Json) -> _Json:
    if "step" not in log:
        return {}
    if log.get("leader") != "bar":
        counter = log.get("counter", {})
        at = {"counter": counter.get("index", log["step"])}
        return at | _renamed(counter, "size epoch")
    bar = log.get("bar", {})
    unit = "step" if "epoch" not in bar else "step_or_batch"
    unit = "batch" if bar.get("counter", {}).get("per_epoch") else unit
    at = {"counter": bar.get("count", 0), "size": bar.get("total"), "epoch": bar.get("epoch")}
    return at | {"unit": unit}


def _bars(log: _Json, postfix: _Json) -> _Json:
    old = log.get("bar", {})
    at = _position(log | {"leader": "bar", "step": 0})
    counts = "training" if old.get("labelled") else "unlabelled"
    last = {"counts": counts, "count": at["counter"], "total": at["size"], "epoch": at["epoch"]}
    bar = _renamed(old, f"{_BAR} printed:has_dicts parted:closed") | {
        "last": last | {"elapsed": old.get("elapsed")},
        "unit": at["unit"],
        "heading": log.get("epoch"),
        "first_epoch": 0 if "Lightning" in log.get("formats", ()) else None,
        "reported_at": old.get("elapsed", 0),
    }
    bars = _renamed(old, "side_is_last wiped") | {"bar": bar}
    if side := old.get("side"):
        bars["side"] = _renamed(side, "count total elapsed label") | {"counts": "other"}
        bars["side_is_rival"] = side["rival"]
    if "loss" in postfix:
        bars["postfix"] = _renamed(postfix, "loss told:is_sent by_epoch evaluation evaluated")
        bars["postfix"]["at"] = (
            [0, at["counter"]] if postfix.get("step") == old.get("step") else None
        )
        bars["postfix"]["sample"] = "loss"
    return bars


def _learner(log: _Json, loop: _Json) -> _Json:
    side = _renamed(loop.get("habits", {}), "validates") | _renamed(
        loop.get("loop", {}), "evaluation"
    )
    if not log.get("step_losses") or log.get("leader") in ("bar", "", None):
        return {"side": side}
    # A stand-in leads, so that an epoch's summary is not taken for the training loss. It gives
    # way to the first line that has both a step and a loss.
    leader = {
        "key": "",
        "standing": [1, 1, -9, 0, 0],
        "loss_name": "loss",
        "at": _position(log),
        "stride": log.get("counter", {}).get("stride", 0),
        "rows": 4,
        "origin": _renamed(log, "rank"),
    }
    series = {"": {"number": 0, "sample": "", "sureness": 0}}
    return {"side": side, "leader": leader, "series": series, "loss_series": ""}


def _blocks(formats: _Json) -> _Json:
    outline, arguments = formats.get("settings outline", {}), formats.get("settings dump", {})
    tracebacks, indented = formats.get("Python traceback", {}), formats.get("OLMo or Composer", {})
    blocks = {
        "samples": formats.get("printed samples", {}),
        "folded": formats.get("dict over several lines", {}),
        "outline": outline | {"rows": _rows(outline.get("rows", {}))},
        "arguments": arguments
        | ({"rows": _rows(arguments["rows"])} if "rows" in arguments else {}),
        "tables": {"box": _fields(formats.get("table", {}).get("box", {}))},
        "tracebacks": tracebacks | {"open": _tracebacks(tracebacks.get("open", {}))},
        "is_open": True,  # The next line finds out which of them is.
    }
    if heading := indented.get("heading"):
        step = _HEADING.search(heading["text"])
        line = {
            "text": "",
            "inner": "",
            "body": step[0] if step else "evaluation",
            "at": heading["at"],
        }
        blocks["indented"] = {"heading": line, "fields": _fields(indented.get("values", {}))}
    return blocks


def _tracebacks(by_rank: _Json) -> list[_Json]:
    return [
        traceback | {"origin": {} if rank == "-1" else {"rank": int(rank)}}
        for rank, traceback in by_rank.items()
    ]


def _rows(rows: _Json) -> list[str]:
    return [f"{key}={value}" for key, value in rows.items()]


def _fields(values: _Json) -> list[tuple[str, str]]:
    return [(name, repr(value).removesuffix(".0")) for name, value in values.items()]


def _renamed(old: _Json, fields: str) -> _Json:
    """Each field is `name`, or `old_name:new_name`."""
    names = (field.split(":") for field in fields.split())
    return {name[-1]: old[name[0]] for name in names if name[0] in old}
