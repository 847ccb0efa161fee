"""Training runs as trainmon sees them, from files at rest or from a running daemon.

>>> [run] = trainmon.scan("runs/sft-7b")
>>> pandas.DataFrame(run.history("loss", "grad_norm"))
>>> trainmon.connect().run("sft-7b").state
"""

from monitor import __version__
from monitor.library import Alert, Connection, Run, connect, scan
from monitor.model.errors import TrainmonError

__all__ = ["Alert", "Connection", "Run", "TrainmonError", "__version__", "connect", "scan"]
