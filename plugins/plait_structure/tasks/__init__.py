"""Tagging, parsing and question answering."""
