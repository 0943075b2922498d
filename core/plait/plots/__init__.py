"""Figures of a model's insides. Each function returns a `matplotlib.figure.Figure`."""

from plait.plots.attention_map import attention
from plait.plots.position_marks import positions
from plait.plots.reach import gradients, receptive_field

__all__ = ["attention", "gradients", "positions", "receptive_field"]
