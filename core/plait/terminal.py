"""The consoles that Plait prints to. Text is never read as markup."""

from rich.console import Console


def console(*, results: bool = False) -> Console:
    """Standard error, or standard output for `results`."""
    return Console(stderr=not results, markup=False, highlight=False, emoji=False, soft_wrap=True)
