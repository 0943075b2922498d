"""Tensor operations that are independent of parts. Fast paths live here, so every part gains."""
