"""Shortcuts for a job with hundreds of `trainer_state.json` files, each repeating the last.

They go by the bytes as the Trainer lays them out, since parsing is what takes long. A file that is
laid out otherwise is read in the ordinary way.
"""

_HISTORY = b'\n  "log_history": [\n'


def is_state_file(path: str, head: bytes) -> bool:
    return path.endswith("/trainer_state.json") and head.startswith(b"{\n") and _HISTORY in head


def repeats_history(state: bytes, earlier: bytes) -> bool:
    start = earlier.find(_HISTORY)
    end = earlier.find(b"\n  ]", start)
    is_whole = state.endswith((b"\n}", b"\n}\n"))
    if not (is_whole and 0 <= start < end):
        return False
    return state.startswith(earlier[start:end], state.find(_HISTORY))
