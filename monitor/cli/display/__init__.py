"""How runs and alerts look in a terminal. It loads Rich, so commands import it late."""
