"""t-SNE (van der Maaten and Hinton 2008), exact, for a few hundred points."""

import math

import torch
from torch import Tensor

PERPLEXITY = 12
STEPS, EARLY_STEPS, EXAGGERATION = 300, 75, 4


def lay_out(vectors: Tensor) -> Tensor:
    """Places [N, 2] that keep near points near. The same vectors always give the same ones."""
    wanted = _affinities(vectors)
    places = 1e-2 * torch.randn(len(vectors), 2, generator=torch.Generator().manual_seed(0))
    velocity = torch.zeros_like(places)
    for step in range(STEPS):
        early = step < EARLY_STEPS
        closeness = torch.cdist(places, places).square_().add_(1).reciprocal_().fill_diagonal_(0)
        pulls = (wanted * (EXAGGERATION if early else 1) - closeness / closeness.sum()) * closeness
        gradient = pulls.sum(1, keepdim=True) * places - pulls @ places
        velocity = 0.8 * velocity - len(vectors) / (EXAGGERATION if early else 1) * gradient
        places += velocity
    return places


def _affinities(vectors: Tensor) -> Tensor:
    """Each point's Gaussian is narrowed, by bisection, until it covers about PERPLEXITY others."""
    distances = torch.cdist(vectors, vectors).square().fill_diagonal_(math.inf)
    entropy = math.log(min(PERPLEXITY, len(vectors) / 3))
    log_precision = torch.zeros(len(vectors), 1)
    for halving in range(12):
        shares = (-distances * log_precision.exp()).softmax(1)
        too_wide = torch.special.entr(shares).sum(1, keepdim=True) > entropy
        log_precision += (2 * too_wide - 1) * 4 / 2**halving
    return (shares + shares.T) / (2 * len(vectors))
