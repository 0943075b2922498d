"""Dropout that suits a recurrence (Gal and Ghahramani 2016)."""

from torch import Tensor

from plait.nn import Dropout


class VariationalDropout(Dropout):
    """One mask for all the tokens of a row of x [N, T, D]."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        return input * super().forward(input.new_ones(len(input), 1, input.size(2)))
