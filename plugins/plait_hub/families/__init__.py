"""One converter a family of checkpoints."""
