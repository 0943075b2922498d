"""Measurements of a model's insides, for `plait inspect` and the plots."""
