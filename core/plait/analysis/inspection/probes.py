"""Measures how far a stack's outputs depend on each input, and what a position encoding does."""

import torch
from torch import Tensor

from plait.errors import PlaitError
from plait.interfaces import Decoder, Memory, PositionalEncoding, PositionSite
from plait.interfaces.stack import Stack

SAMPLES = 16


def influence(stack: Stack, length: int, place: int) -> Tensor:
    """‖∂(v · h) / ∂xₜ‖ for each layer's state h at `place` and each input t: [layers, length].

    It is the mean over random inputs x and random unit vectors v.
    """
    require_length(length, stack.limit)
    generator = torch.Generator().manual_seed(0)
    mask = torch.ones(SAMPLES, length, dtype=torch.bool)
    x = torch.randn(SAMPLES, length, stack.input_dim, generator=generator, requires_grad=True)
    sizes = []
    with torch.enable_grad():
        if isinstance(stack, Decoder):
            source = None
            if stack.memory_dim is not None:
                states = torch.randn(SAMPLES, length, stack.memory_dim, generator=generator)
                source = Memory(states, mask)
            memory = stack(x, mask, stack.start(source, continues=False))
        else:
            memory = stack(x, mask)
        for layer in memory.layers:
            direction = torch.randn(layer[:, place].shape, generator=generator)
            direction /= direction.norm(dim=-1, keepdim=True)
            [gradient] = torch.autograd.grad(layer[:, place], x, direction, retain_graph=True)
            sizes.append(gradient.double().norm(dim=-1).mean(0))  # squares underflow in float32
    return torch.stack(sizes)


@torch.no_grad()
def position_marks(
    encoding: PositionalEncoding, site: PositionSite, length: int
) -> dict[str, Tensor]:
    """Whichever of these the encoding has, for `length` positions.

    `added` [T, D] is what becomes of zeros at the input, `rotated` [T, K] what becomes of a query
    of ones, and `bias` [H, T, T] what is added to the scores.
    """
    require_length(length, encoding.limit)
    places, marks = torch.arange(length).unsqueeze(0), {}
    if (added := encoding.embed(torch.zeros(1, length, site.dim), places)[0]).any():
        marks["added"] = added
    if site.head_dim:
        rotated = encoding.rotate(torch.ones(1, site.heads or 1, length, site.head_dim), places)
        if (rotated != 1).any():
            marks["rotated"] = rotated[0, 0]
    if (bias := encoding.bias(places, places)) is not None:
        marks["bias"] = bias[0]
    return marks


def similarity_by_distance(vectors: Tensor) -> Tensor:
    """The mean cosine between rows of vectors [T, D] that are 0, 1, ... T − 1 apart."""
    unit = vectors / vectors.norm(dim=-1, keepdim=True)  # a row of zeros has no cosine
    cosines = unit @ unit.T
    return torch.stack([cosines.diagonal(distance).nanmean() for distance in range(len(vectors))])


def require_length(length: int, limit: int | None) -> None:
    if length < 2:
        raise PlaitError(f"a length of {length} leaves nothing to draw. Give 2 or more.")
    if limit and length > limit:
        raise PlaitError(f"there are only {limit} positions. Give a `length` of at most that.")
