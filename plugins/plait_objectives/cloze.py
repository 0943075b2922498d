"""context2vec's objective."""

import torch
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Outputs
from plait.nn import Linear
from plait_objectives.two_sided import TwoSided


class Cloze(TwoSided, name="cloze"):
    """Guess each token from all that is to its left and to its right (Melamud et al. 2016).

    c = W₂ ReLU(W₁ [rightward hₜ₋₁; leftward hₜ₊₁]);  loss = -Σₜ log softmax(E c)[xₜ]

    The paper has negative sampling where this has a softmax, which `sampled` makes as cheap.
    """

    def __init__(self, options: TwoSided.Options, model: Model) -> None:
        super().__init__(options, model)
        both = self.encoder_of(model).output_dim
        model.heads["context"] = nn.Sequential(
            Linear(both, both), nn.ReLU(), Linear(both, both // 2)
        )
        self.add_head(model, both // 2)

    def choose(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        between = mask[:, 2:]
        return torch.arange(ids.numel()).view_as(ids)[:, 1:-1][between], ids[:, 1:-1][between]

    def contexts(self, outputs: Outputs, places: Tensor) -> Tensor:
        sides = torch.stack([2 * (places - 1), 2 * (places + 1) + 1], dim=1)
        halves = self.halves(outputs).flatten(0, 2)
        joined = halves.index_select(0, sides.flatten()).view(-1, 2 * halves.size(1))
        context: Tensor = outputs.heads["context"](joined)
        return context

    def guess(self, outputs: Outputs, rows: Tensor, places: Tensor) -> Tensor:
        flat = rows * self.halves(outputs).size(1) + places
        logits: Tensor = outputs.heads["tokens"](self.contexts(outputs, flat))
        return logits
