"""A run's attempts, steps and endings.

The first release added up per-epoch counters in the parser. Tracking does that now, so each file's
step map is taken from its old parser state. Fields that were left at their defaults were not saved.
"""

import json
from typing import Any

_Json = dict[str, Any]

_STEP_MAP = "offset stride size per_epoch epoch first_epoch offsets index:counter"
_FILE_ATTEMPT = (
    "attempt:number used step loss_steps bar bar_is_new elapsed clock_offset last_dict "
    "told:metrics axis:epoch_length"
)
_FILE = (
    "source_id kind group:launch first_attempt has_steps is_off_axis:counts_other_units last_at "
    "reread_to reread_from:reread_written first_loss held_written:errors_written"
)
_ENDING = (
    "failure_source failure_written failure_clock:seconds_trained failed_in_training "
    "chars_since_failure outlived_at:outlived_written finish_source finish_written"
)
_INTERVAL = (
    "marks:wiped_at beside:bar_steps stated:loss_steps last_mark:last_wipe marked:wipes "
    "bursts fitted fits epochs"
)
_ATTEMPT = (
    "stated_step progress_source progress_written doubtful_source:doubtful_bar_source "
    "leapt:resume_is_guessed other_bars:had_other_bars "
    "adrift:losses_are_buffered state_step:state_file_step "
    "tellers:metric_sources first_with_nan:stepless_nan_source nan_has_step:last_loss_is_nan"
)
_COUNTS = "dicts evals:evaluation_dicts overflows loss eval_loss"
_TRACKER = "configs pace replay_due told_twice:has_duplicates counts_batches"


def convert(old: _Json, parser_states: dict[int, str]) -> _Json:
    """`parser_states` are the first release's own, by source id."""
    state = old["run"] | _renamed(old, _TRACKER)
    state["judged"] = _renamed(old["frontier"], "first last doubted:had_late_nan")
    state["replay_due"] |= old["frontier"]["missed"]
    state["attempts"] = list(map(_attempt, old["run"]["attempts"], old["ledgers"]))
    state["files"] = {
        key: _file(lane, parser_states.get(int(key), "")) for key, lane in old["lanes"].items()
    }
    return {"version": 2, "state": state}


def _attempt(attempt: _Json, ledger: _Json) -> _Json:
    cadence = ledger.get("cadence", {})
    new = attempt | _renamed(ledger, _ATTEMPT)
    new["failure"] = attempt["failure"] and _failure(attempt["failure"])
    new["ending"], new["interval"] = _renamed(ledger, _ENDING), _renamed(cadence, _INTERVAL)
    new["counts"] = _counts(ledger | cadence)
    new["dict_steps"] = _dict_steps(ledger.get("counter", {}), cadence.get("dicts", 0))
    return new


def _counts(old: _Json) -> _Json:
    return _renamed(old.get("stepless", {}) | old, _COUNTS)


def _dict_steps(old: _Json, dicts: int) -> _Json:
    """The offset puts the next dict at the first multiple of the interval after the last."""
    rule, new = old.get("rule", {}), _renamed(old, "rule step last_dict eval_step eval_epoch")
    scale, last = rule.get("interval") or 0, old.get("step") or rule.get("origin", 0)
    intervals = last // (scale or 1) - (last == 0 and rule.get("first_step", False))
    return new | {"counter": dicts, "scale": scale, "offset": scale * (intervals - dicts)}


def _file(lane: _Json, parser_state: str) -> _Json:
    stint = lane.get("stint", {})
    current = _renamed(stint, _FILE_ATTEMPT) | {"counts": _counts(stint)}
    current["loss_profile"] = _renamed(stint.get("descent", {}), "stretches:ranges")
    if lane["kind"] != "events" and parser_state:
        current["step_map"] = _step_map(parser_state)
    errors = [_failure(failure) for failure in lane.get("held", [])]
    return _renamed(lane, _FILE) | {"current": current, "undated_errors": errors}


def _step_map(parser_state: str) -> _Json:
    parser = json.loads(parser_state.partition("\n")[2] or "{}")
    if parser.get("step_offset", 0) > 1:
        table = _renamed(parser, "step_offset:offset last_step:counter")
        epoch = parser.get("last_epoch")
        return table | {"per_epoch": True, "epoch": None if epoch is None else int(epoch)}
    log = parser.get("log", {})
    counter = (log.get("bar", {}) if log.get("leader") == "bar" else log).get("counter", {})
    return _renamed(counter, _STEP_MAP)


def _failure(old: _Json) -> _Json:
    return old | {"origin": {"rank": old.get("rank")}}


def _renamed(old: _Json, fields: str) -> _Json:
    """Each field is `name`, or `old_name:new_name`."""
    names = (field.split(":") for field in fields.split())
    return {name[-1]: old[name[0]] for name in names if name[0] in old}
