"""The `trainmon` command."""

import gc

OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's own 700, it would go over the imports and each chunk's records again and again."""


def main() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from monitor.cli.app import main as run_app

    try:
        run_app()
    finally:
        gc.freeze()  # Spares the search for cycles at exit, which takes a tenth of a short scan.
