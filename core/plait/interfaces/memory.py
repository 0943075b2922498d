"""What every stack returns."""

from torch import Tensor


class Memory:
    """A sequence as an encoder or a decoder understood it.

    Attributes:
        states: [B, S, D], the top layer. What stands at padding is finite but meaningless.
        mask: [B, S], True at real tokens.
        summary: [B, D], the sequence as one vector. If not given, the mean of the real states.
        layers: each layer's [B, S, *] states, lowest first. If not given, `states` alone.
        values: [B, S, D], what attention should average. If not given, `states`.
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
        """The sequences numbered in `rows`, in that order."""
        states = self.states[rows]
        return Memory(
            states,
            self.mask[rows],
            summary=None if self._summary is None else self._summary[rows],
            layers=tuple(states if each is self.states else each[rows] for each in self.layers),
            values=None if self.values is self.states else self.values[rows],
        )
