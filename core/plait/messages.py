"""Notices: things the user should know that do not stop the work."""

import logging

log = logging.getLogger("plait")


def notice(message: str) -> None:
    """Tell the user something on standard error, through the `plait` logger."""
    log.warning("%s", message)
