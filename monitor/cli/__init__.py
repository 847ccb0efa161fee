"""The `trainmon` command."""

import gc

OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's own 700, it would go over the imports and each chunk's records again and again."""
HEAP_BYTES = 8 * 2**20
"""After freeing a block this large, glibc stops handing each chunk's memory back to the kernel."""


def main() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    bytes(HEAP_BYTES)
    from monitor.cli.app import main as run_app

    try:
        run_app()
    finally:
        gc.freeze()  # Spares the search for cycles at exit, which takes a tenth of a short scan.
