"""Embeddings, stacks, heads and objectives, joined."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeVar, cast

import torch
from torch import Tensor, nn

from plait.interfaces import (
    Batch,
    Decoder,
    Embedding,
    Encoder,
    Loss,
    Memory,
    Objective,
    Outputs,
    Predictor,
    Scorer,
    State,
    Vocabulary,
)
from plait.interfaces.stack import Stack
from plait.model.features import Features
from plait.model.options import ModelOptions
from plait.model.scorer import ModelScorer
from plait.model.token_head import TokenHead
from plait.nn.cuda_graphs import with_cuda_graphs

StackOptions = TypeVar("StackOptions", bound=Stack.Options)


class Model(nn.Module):
    """Every weight of a run, by name. The encoder reads `batch["source"]`, the decoder `"target"`.

    Attributes:
        embedding: embeds both sides, unless there is a `target_embedding`.
        target_embedding, encoder, decoder: each a part, or None.
        features: another run's vectors, which the encoder reads beside the embedding, or None.
        predictor: a part that stands in place of all those, or None.
        heads: the task's output layers, by name. `tokens` scores the decoder's next token.
        objectives: the terms of the loss, by name.
        writes: whether it gives text: it has a predictor, or its task gave a decoder `tokens`.
        vocabularies: by side. Both sides hold the same object when they share a tokenizer.
    """

    def __init__(
        self,
        options: ModelOptions,
        vocabularies: Mapping[str, Vocabulary],
        features: Features | None = None,
    ) -> None:
        super().__init__()
        self.options = options
        self.vocabularies = dict(vocabularies)
        self.embedding: Embedding | None = None
        self.predictor = self._build_predictor()
        if self.predictor is None:
            first = vocabularies["source" if options.encoder else "target"]
            self.embedding = Embedding.build(options.embedding, first, options.dim)
        self.target_embedding = self._build_target_embedding()
        self.features = features
        self._refuse_empty_input()
        self.encoder: Encoder | None = None
        self.decoder: Decoder | None = None
        if options.encoder:
            width = self.embedding_of("source").output_dim + (features.dim if features else 0)
            self.encoder = Encoder.build(self._sized(options.encoder), width)
        if options.decoder:
            self.decoder = Decoder.build(
                self._sized(options.decoder),
                self.embedding_of("target").output_dim,
                self.encoder.output_dim if self.encoder is not None else None,
            )
        self.heads = nn.ModuleDict()
        self.objectives = nn.ModuleDict()
        self.writes = self.predictor is not None
        self.frozen: list[str] = []

    def freeze(self, name: str) -> None:
        """Keep the module at this dotted name as it is: it learns nothing, and has no dropout."""
        self.get_submodule(name).requires_grad_(False).eval()
        self.frozen.append(name)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen:
            self.get_submodule(name).eval()
        return self

    def add_objectives(self, objectives: Sequence[Objective.Options]) -> None:
        for options in objectives:
            objective = Objective.build(options, self)
            if objective.name in self.objectives:
                raise options.refuse(None, "this objective is listed twice. Set its `weight`.")
            self.objectives[objective.name] = objective

    @property
    def terms(self) -> dict[str, Objective]:
        """`objectives`, typed."""
        return cast("dict[str, Objective]", dict(self.objectives))

    def embedding_of(self, side: str) -> Embedding:
        own = self.target_embedding if side == "target" else None
        embedding = self.embedding if own is None else own
        assert embedding is not None, "a model with a predictor has no embedding"
        return embedding

    def sides(self) -> dict[str, Embedding]:
        """The embedding of each side that is read. A model with no stack reads `source`."""
        stacks = {"source": self.encoder, "target": self.decoder}
        read = [side for side, stack in stacks.items() if stack is not None] or ["source"]
        return {} if self.embedding is None else {side: self.embedding_of(side) for side in read}

    @property
    def input_side(self) -> str:
        """The side that the first stack reads."""
        return "target" if self.encoder is None and self.decoder is not None else "source"

    def sole_stack(self) -> Encoder | Decoder:
        """For a task that reads one text: the encoder, or a lone decoder. Others are refused."""
        refuse = self.options.refuse
        if self.encoder is not None and self.decoder is not None:
            raise refuse(
                "decoder",
                "this task reads the `encoder` alone, so nothing would read a decoder. Remove it; "
                "with `init`, set `parts: [embedding, encoder]`.",
            )
        stack = self.decoder if self.encoder is None else self.encoder
        if stack is None:
            raise refuse("encoder", "this task needs one. Name it: lstm or transformer.")
        if self.vocabularies["source"] is not self.vocabularies["target"]:
            raise refuse(None, "one stack reads one vocabulary. Remove `target_tokenizer`.")
        return stack

    def token_head(self, input_dim: int, side: str) -> nn.Module:
        """A new output layer over one side's vocabulary, tied as the `tie` option says."""
        embedding, tie = self.embedding_of(side), self.options.tie
        if embedding.table is None and tie in ("all", "output"):
            raise self.options.refuse(
                "tie", f"the `embedding` {embedding.name} has no table to tie. Use auto or none."
            )
        table = None if tie in ("inputs", "none") else embedding.table
        bias = self.options.output_bias
        return TokenHead(input_dim, self.vocabularies[side].size, table, bias=bias)

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        for objective in sorted(self.terms.values(), key=lambda each: not each.rearranges):
            batch = objective.prepare(batch, generator)
        return batch

    def encode(self, batch: Batch) -> Memory | None:
        if self.encoder is None:
            return None
        x = self.embedding_of("source")(batch, "source")
        if self.features is not None:
            x = torch.cat([x, self.features(batch).to(x.dtype)], dim=-1)
        memory: Memory = self.encoder(x, batch["source.mask"])
        return memory

    def decode(self, batch: Batch, state: State) -> Memory:
        assert self.decoder is not None, "this model has no decoder"
        x = self.embedding_of("target")(batch, "target")
        memory: Memory = self.decoder(x, batch["target.mask"], state)
        return memory

    def forward(
        self, batch: Batch, state: State | None = None, encoded: Memory | None = None
    ) -> dict[str, Loss]:
        """Each objective's summed loss on a prepared batch, from one shared pass.

        The decoder goes on from `state`, and `encoded` stands for the encoder's work, if given.
        """
        encoded, decoded = encoded or self.encode(batch), None
        if self.decoder is not None:
            decoded = self.decode(batch, state or self.decoder.start(encoded, continues=False))
        stackless = self.encoder is None and self.decoder is None
        embedded = self.embedding_of("source")(batch, "source") if stackless else None
        outputs = Outputs(encoded, decoded, self.heads, embedded)
        return {name: objective.loss(outputs, batch) for name, objective in self.terms.items()}

    def loss(self, batch: Batch) -> Tensor:
        """The weighted mean loss of a prepared batch: what a training loop minimises."""
        return self.weigh(self(batch), self.counts(batch))

    def counts(self, *batches: Batch) -> dict[str, int]:
        return {name: sum(map(term.count, batches)) for name, term in self.terms.items()}

    def weigh(self, losses: Mapping[str, Loss], counts: Mapping[str, int]) -> Tensor:
        """Join summed losses, each over its count. A micro-batch passes its update's counts."""
        shares = [
            losses[name].total * (term.options.weight / max(counts[name], 1))
            for name, term in self.terms.items()
        ]
        return torch.stack(shares).sum()

    def scorer(self) -> Scorer:
        """The predictor, or else the decoder and the `tokens` head, for a search to use."""
        if self.predictor is not None:
            return self.predictor
        limit = None if self.decoder is None else self.decoder.limit
        return with_cuda_graphs(ModelScorer(self), self, limit)

    def _refuse_empty_input(self) -> None:
        sides = ["target"] * bool(self.options.decoder) + ["source"] * (self.features is None)
        if self.predictor is None and not all(self.embedding_of(s).output_dim for s in sides):
            raise self.options.refuse(
                "embedding", "gives no vectors, and only an encoder with `features` needs none."
            )

    def _build_predictor(self) -> Predictor | None:
        options = self.options
        if not options.predictor:
            return None
        default = ModelOptions().dump()
        for name, value in options.dump().items():
            if name != "predictor" and value != default[name]:
                raise options.refuse(name, "a model with a `predictor` has no use for this.")
        return Predictor.build(options.predictor, self.vocabularies["target"])

    def _build_target_embedding(self) -> Embedding | None:
        options = self.options
        if not (options.encoder and options.decoder):
            if options.target_embedding:
                raise options.refuse(
                    "target_embedding", "a model with one stack has one `embedding`. Set that."
                )
            return None
        joint = self.vocabularies["source"] is self.vocabularies["target"]
        can_share = joint and not options.target_embedding
        if options.tie in ("all", "inputs") and not can_share:
            raise options.refuse(
                "tie",
                "the sides cannot share a table with a `target_tokenizer` or a "
                "`target_embedding`. Use auto or output.",
            )
        if can_share and options.tie in ("all", "inputs", "auto"):
            return None
        chosen = options.target_embedding or options.embedding
        return Embedding.build(chosen, self.vocabularies["target"], options.dim)

    def _sized(self, options: StackOptions) -> StackOptions:
        return options if options.dim else options.model_copy(update={"dim": self.options.dim})
