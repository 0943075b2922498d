"""The formats family."""
