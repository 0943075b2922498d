"""Reads, merges and validates recipes."""
