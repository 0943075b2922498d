"""Scaled dot-product attention (Vaswani et al. 2017)."""

from plait.interfaces import AttentionSite
from plait_attention.dot import Dot


class ScaledDot(Dot, name="scaled_dot"):
    """A dot product that does not grow with the width (Vaswani et al. 2017).

    score(q, k) = qᵀk / √d

    As self-attention it has no parameters at all: softmax(X Xᵀ / √d) X.
    """

    def __init__(self, options: "ScaledDot.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.scale = site.source_dim**-0.5
