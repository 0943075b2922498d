"""BERT's masked language model."""

import torch
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Loss, Outputs, Tokenizer, option
from plait.nn import Linear, cross_entropy
from plait_objectives.guessing import Guessing
from plait_objectives.head_start import give_head_start
from plait_objectives.whole_words import WholeWords


class Transform(nn.Module):
    """LayerNorm(GELU(W h + b)), which BERT puts before its output layer."""

    def __init__(self, dim: int, epsilon: float) -> None:
        super().__init__()
        self.dense = Linear(dim, dim)
        self.norm = nn.LayerNorm(dim, epsilon)

    def forward(self, states: Tensor) -> Tensor:
        transformed: Tensor = self.norm(nn.functional.gelu(self.dense(states)))
        return transformed


class MaskedLanguageModel(Guessing, name="mlm"):
    """Pick tokens at random, hide most of them, and guess them all (Devlin et al. 2019).

    loss = -Σ over the picked t of log p(xₜ | the input as changed)

    Each epoch picks anew, and scoring always picks alike. `mlm_accuracy` counts only the tokens
    that were masked.
    """

    metrics = {"mlm_accuracy": True}

    class Options(Guessing.Options):
        share: float = option(0.15, "The share of text tokens that is picked.", gt=0, le=1)
        masked: float = option(0.8, "The share of those that becomes the mask token.", gt=0, le=1)
        replaced: float = option(0.1, "The share that becomes a random token.", ge=0, lt=1)
        whole_words: bool = option(False, "Pick all the pieces of a word together.")
        head_start: bool = option(False, "Begin a BERT with heads that read the nearest tokens.")

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if options.masked + options.replaced > 1:
            raise options.refuse("replaced", "with `masked` it comes to over 1. Lower one.")
        encoder = self.encoder_of(model)
        # A checkpoint's layer norms share one ε.
        epsilon = next((m.eps for m in encoder.modules() if isinstance(m, nn.LayerNorm)), 1e-5)
        model.heads["transform"] = Transform(encoder.output_dim, epsilon)
        self.add_head(model, encoder.output_dim)
        if options.head_start:
            give_head_start(encoder, options)
        self.words: WholeWords | None = None

    def read_vocabulary(self, tokenizer: Tokenizer) -> None:
        self.words = WholeWords(tokenizer) if self.options.whole_words else None

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        options, ids, control = self.options, batch["source"], sorted(self.vocabulary.control)
        lots, fates = torch.rand(2, *ids.shape, generator=generator)
        if self.words:
            lots = lots.gather(1, self.words.starts(ids))
        is_text = batch["source.mask"] & ~torch.isin(ids, torch.tensor(control))
        picked = is_text & (lots < options.share)
        masked = picked & (fates < options.masked)
        replaced = picked & (fates >= 1 - options.replaced)
        others = torch.randint(self.vocabulary.size - len(control), ids.shape, generator=generator)
        for id_ in control:
            others += others >= id_
        return batch | {
            "source": torch.where(replaced, others, ids).masked_fill(
                masked, self.vocabulary.hidden
            ),
            "mlm.places": picked.flatten().nonzero().squeeze(1),
            "mlm.labels": ids[picked],
            "mlm.masked": masked[picked],
        }

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        assert outputs.encoder is not None
        states = outputs.encoder.states.flatten(0, 1).index_select(0, batch["mlm.places"])
        logits = outputs.heads["tokens"](outputs.heads["transform"](states))
        labels, masked = batch["mlm.labels"], batch["mlm.masked"]
        right = (logits.argmax(-1) == labels) & masked
        metrics = {"right": right.sum().float(), "masked": masked.sum().float()}
        return Loss(cross_entropy(logits, labels)[0], metrics)

    def guess(self, outputs: Outputs, rows: Tensor, places: Tensor) -> Tensor:
        assert outputs.encoder is not None
        states = outputs.encoder.states[rows, places]
        logits: Tensor = outputs.heads["tokens"](outputs.heads["transform"](states))
        return logits

    def report(self, means: dict[str, float]) -> dict[str, float]:
        return {"mlm_accuracy": 100 * means["right"] / (means["masked"] or 1)}
