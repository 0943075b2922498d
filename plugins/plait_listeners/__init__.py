"""The listeners family."""
