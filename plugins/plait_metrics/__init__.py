"""The metrics family."""
