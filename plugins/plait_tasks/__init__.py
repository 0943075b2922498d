"""The tasks family."""
