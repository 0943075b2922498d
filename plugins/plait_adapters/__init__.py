"""Adapters, which train a few new weights beside frozen ones."""
