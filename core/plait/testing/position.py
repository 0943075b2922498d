"""The checks that call a positional encoding directly."""

import torch
from torch import Tensor

from plait.interfaces import PositionalEncoding
from plait.testing.checks import Results, checks, require, require_finite, require_shape
from plait.testing.fixtures import StackFixture
from plait.testing.probes import ProbeDecoder, ProbeEncoder

FAR = 20_000


def _apply_encoding(fixture: StackFixture, queries: Tensor, keys: Tensor) -> tuple[Results, bool]:
    """Call each method that the setting uses. Return the results, and whether any had an effect."""
    stack = fixture.build()
    assert isinstance(stack, ProbeEncoder | ProbeDecoder)
    encoding, (rows, length) = stack.position, queries.shape
    x = torch.randn(rows, length, stack.dim)
    results = {"`embed`'s result": (embedded := encoding.embed(x.clone(), queries))}
    require_shape("`embed`'s result", embedded, N=rows, T=length, dim=stack.dim)
    changed = not torch.equal(x, embedded)
    if not stack.self_attention:
        return results, changed
    heads, head_dim = stack.self_attention.attention.heads, stack.self_attention.attention.head_dim
    if head_dim:
        x = torch.randn(rows, heads, length, head_dim)
        results["`rotate`'s result"] = rotated = encoding.rotate(x.clone(), queries)
        require_shape(
            "`rotate`'s result", rotated, N=rows, heads=heads, T=length, head_dim=head_dim
        )
        changed |= not torch.equal(x, rotated)
    if (bias := encoding.bias(queries, keys)) is not None:
        results["the bias"] = bias
        require_shape("the bias", bias, N=rows, heads=heads, T=length, S=keys.size(1))
        changed |= bool((bias != bias[..., :1]).any())  # a softmax cannot see a constant
    return results, changed


def _typical_positions(fixture: StackFixture) -> tuple[Tensor, Tensor]:
    """Return query and key positions. A decoder's queries are the last few of its keys."""
    keys = torch.arange(7).repeat(3, 1)
    return keys[:, 2:] if isinstance(fixture.stack, ProbeDecoder.Options) else keys, keys


@checks(
    "shapes",
    "positions are [N, T], a row for each sentence, and a decoder has fewer queries than keys. "
    "`site.heads` and `site.head_dim` may be None: refuse such a site with `options.refuse`.",
    basic=True,
)
@torch.no_grad()
def shapes(fixture: StackFixture) -> None:
    require_finite(_apply_encoding(fixture, *_typical_positions(fixture))[0], "on ordinary input")


@checks(
    "effect",
    "it acts only on attention, but accepts a stack that never calls it. Raise `options.refuse` "
    "if `site.heads` (for `bias`) or `site.head_dim` (for `rotate`) is None.",
)
@torch.no_grad()
def effect(fixture: StackFixture) -> None:
    overrides = any(
        getattr(fixture.options.part, method) is not getattr(PositionalEncoding, method)
        for method in ("embed", "rotate", "bias")
    )
    require(
        not overrides or _apply_encoding(fixture, *_typical_positions(fixture))[1],
        "it was accepted, and changes nothing",
    )


@checks(
    "length",
    "a table is indexed past its end. Set `self.limit` to its length, so that a longer input "
    "gets a clear message instead of an index error, or clamp the positions.",
)
@torch.no_grad()
def length(fixture: StackFixture) -> None:
    limit = fixture.find_part(fixture.build()).limit
    last = limit - 1 if isinstance(limit, int) else FAR
    ends = torch.tensor([[0, last]])
    require_finite(_apply_encoding(fixture, ends, ends)[0], f"at position {last}")
