"""t-SNE (van der Maaten and Hinton 2008), with equal affinities among nearest neighbours."""

import torch
from torch import Tensor

STEPS, EARLY_STEPS = 400, 100
EXAGGERATION = 2
"""How much stronger the pull is than in the paper. Early on it is 6 times stronger still."""
SAMPLED = 96
"""The push of all the points is estimated from this many."""


def lay_out(neighbours: Tensor) -> Tensor:
    """Places [N, 2] for points with these neighbours [N, K]. They are always the same."""
    size, generator = len(neighbours), torch.Generator().manual_seed(0)
    places = 1e-2 * torch.randn(2, size, generator=generator)
    velocity = torch.zeros_like(places)
    for step in range(STEPS):
        exaggeration = EXAGGERATION * (6 if step < EARLY_STEPS else 1)
        apart = places.unsqueeze(1) - places[:, neighbours.T]
        pulls = apart / (1 + apart.square().sum(0))
        pull = pulls.sum(1).index_add(1, neighbours.T.flatten(), pulls.flatten(1), alpha=-1)

        others = places[:, torch.randperm(size, generator=generator)[:SAMPLED]]
        closeness = torch.cdist(places.T, others.T).square_().add_(1).reciprocal_()
        weights = closeness.square().div_(closeness.sum())
        push = weights.sum(1) * places - others @ weights.T

        gradient = pull / (2 * neighbours.numel()) - push / exaggeration
        velocity = 0.8 * velocity - size * (1 - step / STEPS) * gradient
        places += velocity
    return places.T
