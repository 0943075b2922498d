"""The objectives family."""
