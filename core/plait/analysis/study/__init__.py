"""Studies: train the variants of a recipe, and say which differences are real."""
