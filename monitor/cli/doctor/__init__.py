"""`trainmon doctor`."""

import json
import logging

from typer import Exit

from monitor.cli import options
from monitor.cli.scan import SCRATCH, scanned


def doctor(
    paths: options.Paths = None, as_json: options.Json = False, config: options.Config = None
) -> None:
    """Say what is read, what is skipped and what cannot be seen."""
    from monitor.cli.doctor.diagnosis import diagnose, is_clean
    from monitor.settings import load_settings

    settings = load_settings(config)
    # The report lists them.
    logging.getLogger("monitor.pipeline.skips").setLevel(logging.ERROR)
    with scanned(settings.watched(paths), settings, SCRATCH) as (found, _):
        diagnosis = diagnose(found, settings.rule)
    if as_json:
        print(json.dumps(diagnosis, indent=2))
    else:
        from monitor.cli.doctor.report import print_diagnosis

        print_diagnosis(diagnosis)
    if not is_clean(diagnosis):
        raise Exit(1)
