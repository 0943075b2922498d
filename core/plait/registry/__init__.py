"""Finds the parts and recipes that plugins offer."""
