"""What `import trainmon` offers. Each function imports what it needs, so the import is quick."""

from monitor.library.connection import Connection, connect
from monitor.library.files import scan
from monitor.library.runs import Alert, Run

__all__ = ["Alert", "Connection", "Run", "connect", "scan"]
