"""What the two paragraph vectors (Le and Mikolov 2014) share."""

from typing import Any

import torch
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Outputs
from plait_vectors.objectives.static import near_zero
from plait_vectors.objectives.windowed import Windowed, Windows


def document_table(documents: int, dim: int) -> nn.Embedding:
    """A vector for each document from 1. Row 0, for a document not trained on, stays zero."""
    table = nn.Embedding(1 + documents, dim, padding_idx=0)
    near_zero(table.weight).detach()[0] = 0
    return table


class Paragraph(Windowed):
    """A document's vector joins every window of its words, as one more word would."""

    of_documents = True

    def context(self, outputs: Outputs, windows: Windows) -> tuple[Tensor, Tensor]:
        words, real = super().context(outputs, windows)
        documents = outputs.heads["documents"](windows.documents).unsqueeze(1)
        return torch.cat([words, documents], 1), nn.functional.pad(real, (0, 1), value=True)

    def sizes(self, windows: Windows) -> Any:
        return super().sizes(windows) + 1

    @classmethod
    def trial_heads(cls, model: Model) -> dict[str, nn.Module]:
        return {"documents": document_table(1, model.embedding_of("source").output_dim)}

    @classmethod
    def trial_labels(cls, batch: Batch) -> Batch:
        return {"document": torch.ones_like(batch["source"][:, :1])} if "source" in batch else {}
