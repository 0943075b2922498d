"""Each task's prediction as a function of tensors alone, which can be traced for ONNX."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from plait import PlaitError
from plait.interfaces import Attention, Decoder, Memory, RunContext

Tensors = dict[str, Tensor]
Axes = dict[str, dict[int, str]]
"""For each tensor, the names of its dynamic axes."""

PER_TEXT, PER_TOKEN, PER_WORD = {0: "batch"}, {0: "batch", 1: "length"}, {0: "batch", 1: "words"}
DEFAULT_MAX_LENGTH_WITH_ATTENTION, DEFAULT_MAX_LENGTH = 2048, 100_000
"""Where `classify` and `embed` truncate if neither `max_length` nor the stack sets a limit."""


class TaskGraph(nn.Module, ABC):
    """The run's embedding and its encoder or decoder. A subclass adds the task's heads.

    Attributes:
        inputs, outputs: the graph's inputs and outputs, in order. All inputs are int64.
        max_length: the length to which the task truncates texts, if it does.
    """

    outputs: Axes

    def __init__(self, run: RunContext) -> None:
        super().__init__()
        model, self.options = run.model, run.task.options.dump()
        stack = model.decoder if model.encoder is None else model.encoder
        assert stack is not None
        self.stack, self.side = stack, "target" if model.encoder is None else "source"
        self.embedding = model.embedding_of(self.side)
        if self.embedding.spells:
            raise PlaitError(
                f"model.embedding is {self.embedding.name}, which needs the characters of unknown "
                "words, but an ONNX graph gets only ids. Train with `lookup` and subwords."
            )
        # Precompute fastText's sums of n-gram vectors, so that the much larger n-gram table is not
        # exported.
        self.table: Tensor | None
        summed = self.embedding.token_vectors() if self.embedding.name == "fasttext" else None
        self.register_buffer("table", summed)
        self.inputs: Axes = {"input_ids": PER_TOKEN, "attention_mask": PER_TOKEN}
        limits = (stack.limit, self.options.get("max_length"), self.options.get("window"))
        attends = any(isinstance(module, Attention) for module in stack.modules())
        default = DEFAULT_MAX_LENGTH_WITH_ATTENTION if attends else DEFAULT_MAX_LENGTH
        self.max_length: int | None = min(filter(None, limits), default=default)

    @abstractmethod
    def forward(self, inputs: Tensors) -> Tensors:
        """Compute the outputs that are traced."""

    def postprocess(self, model: Any) -> None:
        """Add to the traced `onnx.ModelProto` any `outputs` that `forward` leaves out."""

    def reference(self, inputs: Tensors) -> Tensors:
        """Return all the `outputs`, as Plait computes them."""
        return self.forward(inputs)

    def metadata(self) -> dict[str, Any]:
        """Return what a program needs to interpret the outputs."""
        return {}

    def encode(self, inputs: Tensors) -> tuple[Tensor, Memory]:
        """Return the token embeddings and the stack's output."""
        mask = inputs["attention_mask"] != 0
        batch = {self.side: inputs["input_ids"] * mask, f"{self.side}.mask": mask}
        if "token_type_ids" in inputs:
            batch[f"{self.side}.segments"] = inputs["token_type_ids"]
        if self.table is None:
            x = self.embedding(batch, self.side)
        else:
            x = nn.functional.embedding(batch[self.side], self.table)
        if isinstance(self.stack, Decoder):
            return x, self.stack(x, mask, self.stack.start(continues=False))
        return x, self.stack(x, mask)


def gather_positions(states: Tensor, positions: Tensor) -> Tensor:
    """Gather [B, N, D] from states [B, S, D] at positions [B, N], clamped to the valid range."""
    positions = positions.clamp(0, states.size(1) - 1)
    return states.gather(1, positions.unsqueeze(-1).expand(-1, -1, states.size(-1)))


def word_mask(inputs: Tensors) -> Tensor:
    """Return the mask [B, W]. `word_tokens` [B, W, 2] has first and last tokens, or -1."""
    return torch.ge(inputs["word_tokens"][..., 0], 0)


class ClassifierGraph(TaskGraph):
    """Outputs `logits` and `probabilities` [B, labels], or for a regression `values` [B].

    A multi-label classifier also outputs `labels` [B, labels], with 1 for each label that it gives.
    """

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self.pooling, self.head = run.model.heads["pooling"], run.model.heads["labels"]
        self.labels = self.options["labels"] or run.task.learned.get("labels")
        if not (self.labels or self.options["regression"]):
            raise PlaitError("this model has no labels yet. Train it, or set `task.labels`.")
        task: Any = run.task
        self.targets = task.targets
        names = self.targets.tensors(torch.zeros(1, len(self.labels or [0])))
        self.outputs = dict.fromkeys(names, PER_TEXT)
        # An imported checkpoint does not say whether it takes pairs.
        if self.options["pair"] or not run.task.learned:
            self.inputs["token_type_ids"] = PER_TOKEN

    def forward(self, inputs: Tensors) -> Tensors:
        return dict(self.targets.tensors(self.head(self.pooling(self.encode(inputs)[1]))))

    def metadata(self) -> dict[str, Any]:
        return {"labels": self.labels, **self.targets.decision()} if self.labels else {}


class TaggerGraph(TaskGraph):
    """Outputs each word's `tags` and `scores` [B, W], and its `logits` [B, W, labels]."""

    outputs = dict.fromkeys(["tags", "scores", "logits"], PER_WORD)

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self.head = run.model.heads["tags"]
        self.labels = self.options["labels"] or run.task.learned.get("labels")
        if not self.labels:
            raise PlaitError("this model has no tags yet. Train it, or set `task.labels`.")
        self.subword = self.options["subword"] or ("last" if self.stack.causal else "first")
        self.inputs["word_tokens"] = PER_WORD
        self.max_length = None  # A tagger never truncates, so the caller splits long texts.
        decoders = [each for each in run.model.terms.values() if hasattr(each, "decode")]
        if others := [each.name for each in decoders if each.name not in ("tags", "crf")]:
            raise PlaitError(
                f"the objective {others[0]} has custom decoding, which cannot be exported to "
                "ONNX. Train with `tags` or `crf`."
            )
        self.crf: Any = next((each for each in decoders if each.name == "crf"), None)

    def forward(self, inputs: Tensors) -> Tensors:
        states = self.encode(inputs)[1].states
        first, last = (gather_positions(states, each) for each in inputs["word_tokens"].unbind(-1))
        words = {"first": first, "last": last, "both": (first + last) / 2}[self.subword]
        mask = word_mask(inputs)
        logits = self.head(words) * mask.unsqueeze(-1)
        if self.crf is not None:  # Tracing would unroll the CRF's loops for one length.
            return {"logits": logits}
        scores, tags = logits.softmax(-1).max(-1)
        return _mask_padding(tags, scores, mask) | {"logits": logits}

    def postprocess(self, model: Any) -> None:
        if self.crf is not None:
            add_crf(model, self.crf.state_dict())

    def reference(self, inputs: Tensors) -> Tensors:
        found, mask = self.forward(inputs), word_mask(inputs)
        if self.crf is None:
            return found
        tags, scores = self.crf.decode(found["logits"], mask)
        return _mask_padding(tags, scores, mask) | found

    def metadata(self) -> dict[str, Any]:
        return {"labels": self.labels}


def _mask_padding(tags: Tensor, scores: Tensor, mask: Tensor) -> Tensors:
    return {"tags": tags.masked_fill(~mask, -1), "scores": scores * mask}


class EmbedderGraph(TaskGraph):
    """Outputs `vectors`: [B, D], or [B, W, D] if the unit is the word."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        if prompt := self.options["prompt"]:
            raise PlaitError(
                "an ONNX export cannot add `task.prompt`. Export with `--set task.prompt=null`, "
                f"and put {prompt!r} before each text."
            )
        run.predict(["."])  # Raises if `layers` do not exist or cannot be joined.
        self.pooling = run.model.heads["pooling"]
        self.by_word = self.options["unit"] == "word"
        self.outputs = {"vectors": PER_WORD if self.by_word else PER_TEXT}
        if self.by_word:
            self.inputs["word_tokens"] = PER_WORD

    def forward(self, inputs: Tensors) -> Tensors:
        embedded, memory = self.encode(inputs)
        layers = [memory.layers[n - (n > 0)] if n else embedded for n in self.options["layers"]]
        if not self.by_word:  # Only the top layer has the stack's own summary vector.
            units = [memory if x is memory.states else Memory(x, memory.mask) for x in layers]
            return {"vectors": self._pool(units)}
        positions, token_mask = _word_token_positions(inputs["word_tokens"])
        shape = token_mask.size(0) * token_mask.size(1), token_mask.size(2)
        words = [
            gather_positions(x, positions.flatten(1)).reshape(*shape, x.size(-1)) for x in layers
        ]
        vectors = self._pool([Memory(x, token_mask.flatten(0, 1)) for x in words])
        return {
            "vectors": vectors.unflatten(0, token_mask.shape[:2]) * word_mask(inputs).unsqueeze(-1)
        }

    def _pool(self, layers: list[Memory]) -> Tensor:
        pooled = [self.pooling(each) for each in layers]
        concat = self.options["join"] == "concat"
        vectors = torch.cat(pooled, dim=1) if concat else torch.stack(pooled).mean(0)
        if self.options["normalize"]:
            vectors = nn.functional.normalize(vectors)
        return vectors[:, : self.options["truncate_dim"]]


def _word_token_positions(word_tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return token positions [B, W, N] that start at each word, and the mask of its own tokens."""
    first, last = word_tokens.split(1, dim=-1)
    # Add a spare column: tracing must know that the width is not 1, a special case in some
    # poolings.
    width = (last - first).max().item() + 2
    torch._check(width >= 2)
    positions = first + torch.arange(width)
    return positions, positions <= last


# A linear-chain CRF's decoding, written in ONNX so that it works for any number of words. The first
# scan runs forwards, and gives the Viterbi score and the forward log-sum for each word and tag. The
# second runs backwards: it backtracks the best path, and takes each chosen tag's marginal (forward-
# backward). On the way back, padding comes first and leaves `end` in place for the last word.
CRF_DECODING = """
decoding (float[batch, words, labels] logits, int64[batch, words, 2] word_tokens)
    => (int64[batch, words] tags, float[batch, words] scores)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64 first = {0},
 int64 no_tag = {-1}, float no_score = {0}>
{
    firsts = Gather <axis = 2> (word_tokens, zero)
    reals = GreaterOrEqual(firsts, first)
    row = Gather <axis = 1> (logits, first)
    shape = Shape(row)
    starts = Expand(start, shape)
    ends = Expand(end, shape)
    into = Transpose(transitions)

    unused_a, unused_b, bests, totals = Scan(starts, starts, logits) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1, 1],
        body = onward (best_before, total_before, own) => (best_next, total_next, best, total) {
            best = Add(best_before, own)
            best_rows = Unsqueeze(best, two)
            best_moves = Add(best_rows, transitions)
            best_next = ReduceMax <keepdims = 0> (best_moves, one)
            total = Add(total_before, own)
            total_rows = Unsqueeze(total, two)
            total_moves = Add(total_rows, transitions)
            total_next = ReduceLogSumExp <keepdims = 0> (total_moves, one)
        }>

    unused_c, unused_d, tags, scores = Scan(ends, ends, bests, totals, logits, reals) <
        num_scan_inputs = 4, scan_input_axes = [1, 1, 1, 1], scan_input_directions = [1, 1, 1, 1],
        scan_output_axes = [1, 1], scan_output_directions = [1, 1],
        body = back (move, rest, best_here, total_here, own_here, real)
            => (move_before, rest_before, tag, score) {
            paths = Add(best_here, move)
            chosen = ArgMax <axis = 1> (paths)
            moves = GatherND(into, chosen)
            move_before = Where(real, moves, ends)

            through = Add(total_here, rest)
            marginals = Softmax <axis = 1> (through)
            share = GatherElements <axis = 1> (marginals, chosen)
            ahead = Add(own_here, rest)
            ahead_columns = Unsqueeze(ahead, one)
            ahead_moves = Add(ahead_columns, transitions)
            rests = ReduceLogSumExp <keepdims = 0> (ahead_moves, two)
            rest_before = Where(real, rests, ends)

            tag_column = Where(real, chosen, no_tag)
            tag = Squeeze(tag_column, one)
            score_column = Where(real, share, no_score)
            score = Squeeze(score_column, one)
        }>
}
"""


def add_crf(model: Any, weights: Mapping[str, Tensor]) -> None:
    """Prepend the outputs `tags` and `scores` to a model that has `word_tokens` and `logits`."""
    import onnx

    decoding = onnx.parser.parse_graph(CRF_DECODING)
    for name, tensor in weights.items():
        decoding.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), name))
    _prefix_names(decoding, {each.name for each in [*decoding.input, *decoding.output]})
    model.graph.node.extend(decoding.node)
    model.graph.initializer.extend(decoding.initializer)
    for index, output in enumerate(decoding.output):
        model.graph.output.insert(index, output)


def _prefix_names(graph: Any, kept: set[str]) -> None:
    """Prefix the graph's internal names, so that they cannot clash with traced ones."""

    def renamed(name: str) -> str:
        return name if name in kept else f"crf/{name}"

    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prefix_names(attribute.g, kept)
