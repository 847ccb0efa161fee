"""The `trainmon` command."""


def main() -> None:
    from monitor.cli.app import main as run_app

    run_app()
