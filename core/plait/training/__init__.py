"""Gradient descent: one training step, the callbacks around it, and several ranks."""
