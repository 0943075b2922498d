"""The output of an encoder or a decoder."""

from torch import Tensor


class Memory:
    """The hidden states of a batch of sequences.

    Attributes:
        states: [B, S, D], the top layer. Values at padding are finite but meaningless.
        mask: [B, S], False at padding.
        summary: [B, D], one vector for each sequence. Defaults to the masked mean of `states`.
        layers: each layer's states [B, S, *], lowest first. Defaults to `states` alone.
        values: [B, S, D], the values for cross-attention. Defaults to `states`.
    """

    def __init__(
        self,
        states: Tensor,
        mask: Tensor,
        *,
        summary: Tensor | None = None,
        layers: tuple[Tensor, ...] = (),
        values: Tensor | None = None,
    ) -> None:
        self.states = states
        self.mask = mask
        self.layers = layers or (states,)
        self.values = states if values is None else values
        self._summary = summary

    @property
    def summary(self) -> Tensor:
        if self._summary is None:
            real = self.mask.unsqueeze(-1)
            self._summary = self.states.masked_fill(~real, 0).sum(1) / real.sum(1).clamp(min=1)
        return self._summary

    def select(self, rows: Tensor) -> "Memory":
        """Return the sequences whose indices are `rows`, in that order."""
        states = self.states[rows]
        return Memory(
            states,
            self.mask[rows],
            summary=None if self._summary is None else self._summary[rows],
            layers=tuple(states if each is self.states else each[rows] for each in self.layers),
            values=None if self.values is self.states else self.values[rows],
        )
