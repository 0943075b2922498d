"""Tensor operations that know nothing of parts. Fast paths live here, so every part gains."""
