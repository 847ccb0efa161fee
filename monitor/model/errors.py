"""Errors that a user can act on."""


class TrainmonError(Exception):
    """Its text is one line that names the thing and the cause; it is shown with no traceback."""
