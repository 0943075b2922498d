"""The checks that call an attention directly."""

import torch
from torch import Tensor

from plait.interfaces import Attention, KeyValues, Memory, Positions, PositionSite, State
from plait.nn import causal_mask
from plait.testing.checks import checks, require, require_finite, require_same, require_shape
from plait.testing.fixtures import StackFixture
from plait.testing.probes import ProbeDecoder, ProbePosition


class _Call:
    """The arguments of one call, as the fixture's stack would make them."""

    def __init__(self, fixture: StackFixture) -> None:
        attention, batch = fixture.find_part(fixture.build()), fixture.sample()
        assert isinstance(attention, Attention)
        self.attention = attention
        x, self.real = batch["input"], batch["input.mask"]
        self.source = fixture.memory(batch) or Memory(x, self.real)
        self.mask = self.source.mask.unsqueeze(1)
        if not attention.site.cross and isinstance(fixture.stack, ProbeDecoder.Options):
            self.mask = causal_mask(self.real, State())
        if attention.stateful:
            x, self.real = x[:, :1], self.real[:, :1]
        self.queries = x

    def project(self, encoding: ProbePosition | None = None) -> KeyValues:
        positions = _positions(self.source.mask)
        return self.attention.project(self.source, Positions(positions, positions, encoding))

    def attend(self, weights: bool, encoding: ProbePosition | None = None) -> tuple[Tensor, Tensor]:
        positions = Positions(_positions(self.real), _positions(self.source.mask), encoding)
        kv = self.project(encoding)
        result = self.attention(self.queries, kv, self.mask, positions, State(), weights)
        require(isinstance(result, tuple) and len(result) == 2, "it must return (context, weights)")
        return result[0], result[1]


def _positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(1) - 1).clamp(min=0)


@checks(
    "shapes",
    "`site.query_dim` and `site.source_dim` are assumed to be equal (`plait.nn.projection` joins "
    "them), the heads' dimension is missing, or `self.output_dim` is not the context's width.",
    basic=True,
)
@torch.no_grad()
def shapes(fixture: StackFixture) -> None:
    call = _Call(fixture)
    (rows, length), cross = call.real.shape, call.attention.site.cross
    for name, each in zip(("`keys`", "`values`"), call.project(), strict=True):
        require(each.dim() == 4, f"{name} has shape {list(each.shape)}, not [N, H, S, width]")
        entries = each.size(2) if cross else length
        require_shape(name, each, N=rows, H=each.size(1), S=entries, width=each.size(3))
    context, _ = call.attend(weights=False)
    require_shape("the context", context, N=rows, T=length, output_dim=call.attention.output_dim)
    require_finite({"the context": context}, "on ordinary input")


@checks(
    "weights",
    "the mask is applied after the softmax or not at all, the softmax is over the wrong "
    "dimension, or the code for `weights=True` differs from the fused path in scale or bias.",
)
@torch.no_grad()
def weights(fixture: StackFixture) -> None:
    call = _Call(fixture)
    encoding = None if call.attention.site.cross else _encoding(call.attention)
    context, probs = call.attend(True, encoding)
    (rows, length), heads = call.real.shape, call.attention.heads
    require_shape("`weights`", probs, N=rows, heads=heads, T=length, S=call.mask.size(-1))
    real, visible = call.real[:, None, :, None], call.mask.unsqueeze(1)
    require(not ((probs.abs() > 1e-6) & real & ~visible).any(), "a masked key has weight")
    sums = probs.sum(-1).transpose(1, 2)[call.real]
    sums = sums[sums != 0] if sums.any() else sums  # a window may mask all of a query's keys
    worst = float(sums.flatten()[(sums - 1).abs().argmax()])
    require(abs(worst - 1) < 1e-4, f"a query's weights sum to {worst:.3g}, not 1")
    fused = {"the context": call.attend(False, encoding)[0][call.real]}
    require_same(fused, {"the context": context[call.real]}, "when weights were asked for")


@checks(
    "positions",
    "`positions.bias` is not added to the scores, or `head_dim` is set and queries and keys do "
    "not go through `positions.rotate`. If there are no scores, set `reads_queries = False`.",
)
@torch.no_grad()
def positions(fixture: StackFixture) -> None:
    call = _Call(fixture)
    attention, (plain, _) = call.attention, call.attend(False)
    for name, promised, encoding in [
        ("bias", attention.reads_queries, _encoding(attention, rotates=False)),
        ("rotate", attention.head_dim is not None, _encoding(attention, biases=False)),
    ]:
        ignored = promised and torch.equal(plain, call.attend(False, encoding)[0])
        require(not ignored, f"`positions.{name}` has no effect on the context")


def _encoding(attention: Attention, **options: bool) -> ProbePosition:
    site = PositionSite(attention.site.query_dim, heads=attention.heads)
    return ProbePosition(ProbePosition.Options(**options), site)
