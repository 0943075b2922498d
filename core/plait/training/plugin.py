"""Offers the gradient trainer."""
