"""A task's answer as a function of tensors alone, which is what can be traced."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from plait import PlaitError
from plait.interfaces import Decoder, Memory, RunContext

Tensors = dict[str, Tensor]
Axes = dict[str, dict[int, str]]
"""For each tensor, the names of the dimensions whose size is free."""

BY_TEXT, BY_TOKEN, BY_WORD = {0: "batch"}, {0: "batch", 1: "length"}, {0: "batch", 1: "words"}


class Graph(nn.Module, ABC):
    """The run's embedding and its one stack. A subclass adds its task's heads.

    Attributes:
        inputs, outputs: the graph's, in order. All inputs are int64.
        cuts_at: the tokens that the task keeps of a long text, if it cuts one short.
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
                f"model.embedding is {self.embedding.name}, which reads the letters of unknown "
                "words, and an ONNX graph is given only ids. Train with `lookup` and subwords."
            )
        # Its n-grams are summed here once, which also leaves their far larger table behind.
        self.table: Tensor | None
        summed = self.embedding.token_vectors() if self.embedding.name == "fasttext" else None
        self.register_buffer("table", summed)
        self.inputs: Axes = {"input_ids": BY_TOKEN, "attention_mask": BY_TOKEN}
        limits = (stack.limit, self.options.get("max_length"))
        self.cuts_at: int | None = min(filter(None, limits), default=None)

    @abstractmethod
    def forward(self, inputs: Tensors) -> Tensors:
        """What is traced."""

    def finish(self, model: Any) -> None:
        """Add to the traced `onnx.ModelProto` those of the `outputs` that `forward` leaves out."""

    def expected(self, inputs: Tensors) -> Tensors:
        """All the `outputs`, as Plait computes them."""
        return self.forward(inputs)

    def notes(self) -> dict[str, Any]:
        """What a program must know to read the outputs."""
        return {}

    def read(self, inputs: Tensors) -> tuple[Tensor, Memory]:
        """The embedded tokens, and what the stack makes of them."""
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


def at_places(states: Tensor, places: Tensor) -> Tensor:
    """states [B, S, D] at places [B, N]: [B, N, D]. A place outside a row takes its nearest end."""
    places = places.clamp(0, states.size(1) - 1)
    return states.gather(1, places.unsqueeze(-1).expand(-1, -1, states.size(-1)))


def real_words(inputs: Tensors) -> Tensor:
    """[B, W]. `word_tokens` [B, W, 2] has each word's first and last token, and -1 as padding."""
    return torch.ge(inputs["word_tokens"][..., 0], 0)


class Classifier(Graph):
    """Gives `logits` and `probabilities` [B, labels], or for a regression `values` [B]."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self.pooling, self.head = run.model.heads["pooling"], run.model.heads["labels"]
        self.labels = self.options["labels"] or run.task.learned.get("labels")
        if not (self.labels or self.options["regression"]):
            raise PlaitError("this model has learned no labels. Train it, or set `task.labels`.")
        names = ["values"] if self.options["regression"] else ["logits", "probabilities"]
        self.outputs = dict.fromkeys(names, BY_TEXT)
        # An imported model has learned nothing here, and does not say whether it takes pairs.
        if self.options["pair"] or not run.task.learned:
            self.inputs["token_type_ids"] = BY_TOKEN

    def forward(self, inputs: Tensors) -> Tensors:
        logits = self.head(self.pooling(self.read(inputs)[1]))
        if self.options["regression"]:
            return {"values": logits.squeeze(1)}
        return {"logits": logits, "probabilities": logits.softmax(-1)}

    def notes(self) -> dict[str, Any]:
        return {"labels": self.labels} if self.labels else {}


class Tagger(Graph):
    """Gives each word's `tags` and `scores` [B, W], and its `logits` [B, W, labels]."""

    outputs = dict.fromkeys(["tags", "scores", "logits"], BY_WORD)

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self.head = run.model.heads["tags"]
        self.labels = self.options["labels"] or run.task.learned.get("labels")
        if not self.labels:
            raise PlaitError("this model has learned no tags. Train it, or set `task.labels`.")
        self.subword = self.options["subword"] or ("last" if self.stack.causal else "first")
        self.inputs["word_tokens"] = BY_WORD
        self.cuts_at = None  # a tagger loses no word, so a long text is the caller's to split
        choosers = [each for each in run.model.terms.values() if hasattr(each, "decode")]
        if others := [each.name for each in choosers if each.name not in ("tags", "crf")]:
            raise PlaitError(
                f"the objective {others[0]} chooses tags in a way of its own, which cannot be "
                "exported to ONNX. Train with `tags` or `crf`."
            )
        self.crf: Any = next((each for each in choosers if each.name == "crf"), None)

    def forward(self, inputs: Tensors) -> Tensors:
        states = self.read(inputs)[1].states
        first, last = (at_places(states, each) for each in inputs["word_tokens"].unbind(-1))
        words = {"first": first, "last": last, "both": (first + last) / 2}[self.subword]
        real = real_words(inputs)
        logits = self.head(words) * real.unsqueeze(-1)
        if self.crf is not None:  # its loops would be traced for one length only
            return {"logits": logits}
        scores, tags = logits.softmax(-1).max(-1)
        return _padded(tags, scores, real) | {"logits": logits}

    def finish(self, model: Any) -> None:
        if self.crf is not None:
            add_crf(model, self.crf.state_dict())

    def expected(self, inputs: Tensors) -> Tensors:
        found, real = self.forward(inputs), real_words(inputs)
        if self.crf is None:
            return found
        tags, scores = self.crf.decode(found["logits"], real)
        return _padded(tags, scores, real) | found

    def notes(self) -> dict[str, Any]:
        return {"labels": self.labels}


def _padded(tags: Tensor, scores: Tensor, real: Tensor) -> Tensors:
    return {"tags": tags.masked_fill(~real, -1), "scores": scores * real}


class Embedder(Graph):
    """Gives `vectors`: [B, D], or [B, W, D] if the unit is the word."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        if prompt := self.options["prompt"]:
            raise PlaitError(
                "an ONNX export cannot add `task.prompt`. Export with `--set task.prompt=null`, "
                f"and put {prompt!r} before each text."
            )
        run.predict(["."])  # refuses `layers` that the stack lacks, or that cannot be joined
        self.pooling = run.model.heads["pooling"]
        self.by_word = self.options["unit"] == "word"
        self.outputs = {"vectors": BY_WORD if self.by_word else BY_TEXT}
        if self.by_word:
            self.inputs["word_tokens"] = BY_WORD

    def forward(self, inputs: Tensors) -> Tensors:
        embedded, memory = self.read(inputs)
        layers = [memory.layers[n - (n > 0)] if n else embedded for n in self.options["layers"]]
        if not self.by_word:  # only the top layer has the stack's own summary
            units = [memory if x is memory.states else Memory(x, memory.mask) for x in layers]
            return {"vectors": self._pool(units)}
        places, own = _tokens_of_words(inputs["word_tokens"])
        shape = own.size(0) * own.size(1), own.size(2)
        words = [at_places(x, places.flatten(1)).reshape(*shape, x.size(-1)) for x in layers]
        vectors = self._pool([Memory(x, own.flatten(0, 1)) for x in words])
        return {"vectors": vectors.unflatten(0, own.shape[:2]) * real_words(inputs).unsqueeze(-1)}

    def _pool(self, layers: list[Memory]) -> Tensor:
        pooled = [self.pooling(each) for each in layers]
        concat = self.options["join"] == "concat"
        vectors = torch.cat(pooled, dim=1) if concat else torch.stack(pooled).mean(0)
        if self.options["normalize"]:
            vectors = nn.functional.normalize(vectors)
        return vectors[:, : self.options["truncate_dim"]]


def _tokens_of_words(word_tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Places [B, W, N] that start at each word's first token, and which of them are the word's."""
    first, last = word_tokens.split(1, dim=-1)
    # One to spare: a trace must know that the width is not 1, which some poolings treat apart.
    width = (last - first).max().item() + 2
    torch._check(width >= 2)
    places = first + torch.arange(width)
    return places, places <= last


# The first scan gives, for each word and tag, the best path's score and the log of all paths' sum
# so far. The second goes back: it picks the tag that leads best to the one picked after it
# (Viterbi), and takes that tag's marginal (forward-backward). Padding comes first on the way back,
# and leaves `end` in place for a row's last word.
DECODING = """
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
    """Give a model with `word_tokens` and `logits` the outputs `tags` and `scores`, in front."""
    import onnx

    decoding = onnx.parser.parse_graph(DECODING)
    for name, tensor in weights.items():
        decoding.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), name))
    _prefix(decoding, {each.name for each in [*decoding.input, *decoding.output]})
    model.graph.node.extend(decoding.node)
    model.graph.initializer.extend(decoding.initializer)
    for place, output in enumerate(decoding.output):
        model.graph.output.insert(place, output)


def _prefix(graph: Any, kept: set[str]) -> None:
    """Keep the graph's inner names apart from any that tracing gave."""

    def renamed(name: str) -> str:
        return name if name in kept else f"crf/{name}"

    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prefix(attribute.g, kept)
