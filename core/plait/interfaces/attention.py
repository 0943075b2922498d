"""The attention interface, and a base class for attention that is defined by a score function."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from plait.interfaces.memory import Memory
from plait.interfaces.part import Part
from plait.interfaces.position import Positions
from plait.interfaces.state import State
from plait.ops.functional import masked_softmax
from plait.ops.linear import projection

Listeners = Mapping[nn.Module, tuple[Callable[[Tensor, Positions], None], ...]]
LISTENERS: ContextVar[Listeners] = ContextVar("attention_listeners", default=MappingProxyType({}))
"""What `plait.nn.record_attention` wants each attention's weights given to, in this thread."""


@dataclass(frozen=True)
class AttentionSite:
    """Where an attention is used.

    Attributes:
        query_dim: the width of the queries.
        source_dim: the width of the sequence that is read.
        cross: True when a decoder reads the encoder; False in self-attention.
    """

    query_dim: int
    source_dim: int
    cross: bool = True


class KeyValues(NamedTuple):
    keys: Tensor
    """[N, H, S, K]"""
    values: Tensor
    """[N, H, S, V]"""


class Attention(Part, nn.Module, kind="attention"):
    """Turns each query into a context vector. For a new score function, see `ScoredAttention`.

    Stacks use it through `plait.nn.SelfAttention` and `CrossAttention`, which do the caching.

    Attributes:
        output_dim: the width C of the context. The source's width unless set.
        heads: H, the number of heads.
        head_dim: K, if scores are dot products of queries and keys that went through
            `positions.rotate`. None otherwise, which rules out rotary positions.
    """

    stateful: ClassVar[bool] = False
    """Set it to remember earlier queries in `state.per_hypothesis`, as coverage does, in tensors
    that start as zeros. The attention then gets one row a hypothesis and one query a call, and
    serves as cross-attention only. Otherwise each query must be treated on its own, since a row
    may hold the queries of several hypotheses."""

    reads_queries: ClassVar[bool] = True
    """Clear it if the context is the same whatever the query. There are then no scores for a
    position to bias, and a decoder need not compute its queries."""

    def __init__(self, options: "Attention.Options", site: AttentionSite) -> None:
        super().__init__(options)
        self.site = site
        self.output_dim = site.source_dim
        self.heads = 1
        self.head_dim: int | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not (listeners := LISTENERS.get().get(self)):
            return super().__call__(*args, **kwargs)
        context, weights = super().__call__(*args[:5], **kwargs | {"weights": True})
        for listener in listeners if weights is not None else ():
            listener(weights, args[3] if len(args) > 3 else kwargs["positions"])
        return context, weights

    @abstractmethod
    def project(self, source: Memory, positions: Positions) -> KeyValues:
        """Keys and values for S tokens. Called once a source, or once for each new token.

        Only `forward` reads them, so in cross-attention they may hold fewer than S entries.
        """

    @abstractmethod
    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Read `kv` with queries [N, T, Q], where mask [N, T or 1, S] is True.

        Returns the context [N, T, C] and, if `weights` is set, the weights [N, H, T, S]. The
        context must be finite for a query that may attend to nothing.
        """


class ScoredAttention(Attention):
    """context = softmax(score(query, keys)) · values, with one head. Implement `score`.

    Attributes:
        query, key: modules that queries and keys pass through before `score`. Unless replaced,
            they leave keys alone and bring queries to the keys' width if that differs.
    """

    def __init__(self, options: "ScoredAttention.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.query = projection(site.query_dim, site.source_dim)
        self.key: torch.nn.Module = torch.nn.Identity()

    @abstractmethod
    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Queries [N, T, K] and keys [N, S, K] give scores [N, T, S]."""

    def project(self, source: Memory, positions: Positions) -> KeyValues:
        return KeyValues(self.key(source.states).unsqueeze(1), source.values.unsqueeze(1))

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        scores = self.score(self.query(queries), kv.keys.squeeze(1))
        if positions.bias is not None:
            scores = scores + positions.bias.squeeze(1)
        shares = masked_softmax(scores, mask).to(kv.values.dtype)
        return shares @ kv.values.squeeze(1), shares.unsqueeze(1) if weights else None
