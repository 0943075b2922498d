"""Bilinear attention (Luong et al. 2015)."""

from torch import nn

from plait.interfaces import AttentionSite
from plait.nn import Linear
from plait_attention.dot import Dot


class Bilinear(Dot, name="bilinear"):
    """A dot product through a learned matrix: the "general" score of Luong et al. (2015).

    score(q, k) = qᵀ W k
    """

    def __init__(self, options: "Bilinear.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.query = Linear(site.query_dim, site.source_dim, bias=False)
        # Scores start with unit variance, so that the softmax is not saturated.
        nn.init.normal_(self.query.weight, std=(site.query_dim * site.source_dim) ** -0.5)
