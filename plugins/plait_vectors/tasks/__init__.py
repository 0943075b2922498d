"""Querying and scoring vectors."""
