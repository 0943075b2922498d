"""Runs: in memory, and as folders."""
