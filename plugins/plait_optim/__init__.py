"""The optim family."""
