"""The checks that call a positional encoding directly."""

import torch
from torch import Tensor

from plait.interfaces import PositionalEncoding
from plait.testing.checks import Results, checks, require, require_finite, require_shape
from plait.testing.fixtures import StackRig
from plait.testing.probes import ProbeDecoder, ProbeEncoder

FAR = 20_000


def _marks(rig: StackRig, queries: Tensor, keys: Tensor) -> tuple[Results, bool]:
    """What each method that the setting uses makes of these positions, and whether any acted."""
    stack = rig.build()
    assert isinstance(stack, ProbeEncoder | ProbeDecoder)
    encoding, (rows, length) = stack.position, queries.shape
    x = torch.randn(rows, length, stack.dim)
    results = {"`embed`'s result": (embedded := encoding.embed(x.clone(), queries))}
    require_shape("`embed`'s result", embedded, N=rows, T=length, dim=stack.dim)
    acted = not torch.equal(x, embedded)
    if not stack.own:
        return results, acted
    heads, head_dim = stack.own.attention.heads, stack.own.attention.head_dim
    if head_dim:
        x = torch.randn(rows, heads, length, head_dim)
        results["`rotate`'s result"] = turned = encoding.rotate(x.clone(), queries)
        require_shape("`rotate`'s result", turned, N=rows, heads=heads, T=length, head_dim=head_dim)
        acted |= not torch.equal(x, turned)
    if (bias := encoding.bias(queries, keys)) is not None:
        results["the bias"] = bias
        require_shape("the bias", bias, N=rows, heads=heads, T=length, S=keys.size(1))
        acted |= bool((bias != bias[..., :1]).any())  # a softmax cannot see a constant
    return results, acted


def _usual(rig: StackRig) -> tuple[Tensor, Tensor]:
    """A decoder's queries are the last few of its keys."""
    keys = torch.arange(7).repeat(3, 1)
    return keys[:, 2:] if isinstance(rig.stack, ProbeDecoder.Options) else keys, keys


@checks(
    "shapes",
    "positions are [N, T], a row for each sentence, and a decoder has fewer queries than keys. "
    "`site.heads` and `site.head_dim` may be None: refuse such a site with `options.refuse`.",
    basic=True,
)
@torch.no_grad()
def shapes(rig: StackRig) -> None:
    require_finite(_marks(rig, *_usual(rig))[0], "on ordinary input")


@checks(
    "effect",
    "it acts on attention alone, and accepts a stack that will never ask it to. Raise "
    "`options.refuse` where `site.heads` (for `bias`) or `site.head_dim` (for `rotate`) is None.",
)
@torch.no_grad()
def effect(rig: StackRig) -> None:
    overrides = any(
        getattr(rig.options.part, method) is not getattr(PositionalEncoding, method)
        for method in ("embed", "rotate", "bias")
    )
    require(not overrides or _marks(rig, *_usual(rig))[1], "it was accepted, and changes nothing")


@checks(
    "length",
    "a table has a last row. Set `self.limit` to its length, so that a longer input gets a "
    "message and not an index error, or clamp the positions.",
)
@torch.no_grad()
def length(rig: StackRig) -> None:
    limit = rig.part_in(rig.build()).limit
    last = limit - 1 if isinstance(limit, int) else FAR
    ends = torch.tensor([[0, last]])
    require_finite(_marks(rig, ends, ends)[0], f"at position {last}")
