"""The `plait` command. Commands import what they need, so that `--help` is quick."""

from plait.cli.app import main

__all__ = ["main"]
