"""Embeddings that are more than a table."""
