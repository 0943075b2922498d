"""From a text's tokens to its words.
Vectors for sentences or words.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from plait import Model, PlaitError
from plait.interfaces import Assessment, Example, Memory, Pooling, Row, RunContext, option
from plait_classify.encoding import Framed, Reader, ReadingTask, build_pooling, count_unlabelled
from plait_classify.regression import correlation_score, correlation_statistics, parse_number
from plait_classify.targets import Array

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
LETTERS = rf"[^\W{UNSPACED}]+"
WORD = rf"{LETTERS}(?:['’]{LETTERS})*|(?=\S)\X"
"""A run of letters and digits, or else one mark or one character of Chinese or Japanese."""


class Words:
    """The words of a text, or of the part that truncation kept. `spans` are those of its tokens.

    Attributes:
        words: as the text spells them.
        places: for each word, where its tokens are in `framed`. A tokenizer may give it none.
    """

    def __init__(self, text: str, spans: Sequence[tuple[int, int]], framed: Framed) -> None:
        import regex  # type: ignore[import-untyped]

        own = [place for place, owner in enumerate(framed.owners) if owner is not None]
        first, last = (spans[0][0], spans[-1][1]) if framed.truncated and spans else (0, len(text))
        found = [w for w in regex.finditer(WORD, text) if first < w.end() and w.start() < last]
        ends = [word.end() for word in found]
        self.words: list[str] = [word[0] for word in found]
        self.places: list[list[int]] = [[] for _ in found]
        for place, (start, end) in zip(own, spans, strict=False):
            number = bisect_right(ends, start)
            while number < len(found) and found[number].start() < end:
                self.places[number].append(place)
                number += 1

    def gather(self, states: Tensor) -> Memory:
        """The text's states [S, D] as a batch with a row for each word, ready to be pooled."""
        width = max([1, *map(len, self.places)])
        padded = [places + [-1] * (width - len(places)) for places in self.places]
        places = torch.tensor(padded, dtype=torch.long, device=states.device).view(-1, width)
        return Memory(states[places], places >= 0)


class Embed(ReadingTask, name="embed"):
    """A vector for each text, or for each of its words, from any layers of a stack.

    It is scored on pairs of texts, by how well the cosines of their vectors follow their labels.
    """

    fields = ("text", "pair", "label")
    inputs = ("text",)
    defaults = {"tokenizer": "bpe"}
    reads_any_run = True

    class Options(ReadingTask.Options):
        unit: Literal["sentence", "word"] = option("sentence", "What gets a vector.")
        pooling: Pooling.Options = option("mean", "How a unit's tokens become one vector.")
        layers: list[int] = option(
            [-1], "Which layers: 0 is the embedding, 1 the lowest and -1 the top.", min_length=1
        )
        join: Literal["concat", "mean"] = option("concat", "How several layers' vectors join.")
        normalize: bool = option(False, "Scale each vector to length 1.")
        truncate_dim: int | None = option(
            None, "Keep only this many of a vector's first numbers, after any `normalize`.", ge=1
        )
        prompt: str = option("", "Text to put before each input, such as `query: `.")
        include_prompt: bool = option(True, "Pool the prompt's tokens with those of the text.")

    options: Options

    def __init__(self, options: Options, languages: Mapping[str, str]) -> None:
        super().__init__(options, languages)
        if options.join != "concat" and len(options.layers) == 1:
            raise options.refuse("join", "one layer needs no joining. List more `layers`.")
        if options.prompt and options.unit == "word":
            raise options.refuse("prompt", "applies only to sentence vectors. Set it to ''.")

    @property
    def metrics(self) -> dict[str, bool]:
        return {"spearman": True, "pearson": True}

    def check(self, run: RunContext) -> None:
        if self.options.unit == "word" and run.tokenizers["source"].backward:
            raise self.options.refuse(
                "unit", "words cannot be found with `tokenizer.backward`. Remove one of the two."
            )

    def check_row(self, row: Row) -> None:
        parse_number(row["label"])

    def texts(self, row: Row) -> dict[str, str]:
        return {"source": f"{row['text']} {row['pair']}"}

    def heads(self, model: Model) -> dict[str, nn.Module]:
        options, width = self.options, model.sole_stack().output_dim
        if options.unit == "word":
            return {"pooling": Pooling.build(options.pooling, width)}
        return {"pooling": build_pooling(options.pooling, model, width)}

    def examples(
        self, run: RunContext, rows: Sequence[Row], *, training: bool
    ) -> list[Example | str]:
        reader = self.reader(run)
        return [reader.example(each) for each in self._frame(reader, [r["text"] for r in rows])]

    def predict(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        reader = self.reader(run)
        framed = self._frame(reader, inputs)
        answer = self._words if self.options.unit == "word" else self._sentences
        found = dict(answer(reader, inputs, framed))
        return [
            {"input": text, **found[n], "truncated": framed[n].truncated}
            for n, text in enumerate(inputs)
        ]

    def vectors(self, record: Mapping[str, Any]) -> Array:
        return np.array(record["vectors"] if self.options.unit == "word" else [record["vector"]])

    def assess(self, run: RunContext, rows: Sequence[Row]) -> Assessment:
        if self.options.unit == "word":
            raise PlaitError("pairs are scored by their sentences' vectors. Remove `task.unit`.")
        unlabelled = count_unlabelled(rows)
        gold = np.array([parse_number(row["label"]) for row in rows])
        answers = self.predict(run, [row[field] for field in ("text", "pair") for row in rows])
        truncated = self.reader(run).count_truncated([each["truncated"] for each in answers])
        first, second = torch.tensor([each["vector"] for each in answers]).double().chunk(2)
        cosines = nn.functional.cosine_similarity(first, second).numpy()
        records = [
            {"input": f"{r['text']}\t{r['pair']}", "reference": r["label"], "output": f"{own:.4f}"}
            for r, own in zip(rows, cosines, strict=True)
        ]
        statistics = correlation_statistics(cosines, gold)
        counts = {"unlabelled": unlabelled, "truncated": truncated}
        details = {name: count for name, count in counts.items() if count}
        return Assessment(records, {n: statistics[n] for n in self.metrics}, details=details)

    def score(self, metric: str, totals: Array) -> float:
        return correlation_score(metric, totals)

    def _frame(self, reader: Reader, texts: Sequence[str]) -> list[Framed]:
        return reader.frame_texts([[self.options.prompt + text] for text in texts])

    def _prompt_length(self, reader: Reader) -> int:
        """The number of leading positions that pooling skips: the start token and the prompt."""
        if self.options.include_prompt or not self.options.prompt:
            return 0
        [framed] = self._frame(reader, [""])
        return len(framed.ids) - (framed.owners[-1] is None)

    def _sentences(
        self, reader: Reader, texts: Sequence[str], framed: Sequence[Framed]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        skipped = self._prompt_length(reader)
        for numbers, layers in self._layers(reader, framed):
            if skipped:
                layers = [Memory(x.states[:, skipped:], x.mask[:, skipped:]) for x in layers]
            for n, vector in zip(numbers, self._pool(reader, layers), strict=True):
                if texts[n].strip():
                    yield n, {"output": _spelt([vector]), "vector": vector}
                else:
                    yield n, {"output": "", "vector": [0.0] * len(vector)}

    def _words(
        self, reader: Reader, texts: Sequence[str], framed: Sequence[Framed]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        texts = [reader.clip(text) for text in texts]
        spans = [reader.truncate(own, reader.text_room()) for own in reader.tokenizer.spans(texts)]
        for numbers, layers in self._layers(reader, framed):
            for row, n in enumerate(numbers):
                words = Words(texts[n], spans[n], framed[n])
                vectors = self._pool(reader, [words.gather(each.states[row]) for each in layers])
                yield n, {"output": _spelt(vectors), "words": words.words, "vectors": vectors}

    def _layers(
        self, reader: Reader, framed: Sequence[Framed]
    ) -> Iterator[tuple[list[int], list[Memory]]]:
        chosen = self.options.layers
        for numbers, batch in reader.batches(dict(enumerate(framed))):
            memory = reader.read(batch)
            if max(map(abs, chosen)) > (count := len(memory.layers)):
                raise PlaitError(
                    f"`task.layers` is {chosen}, but the model has {count} layer(s). "
                    f"Choose from 0 to {count}, or from -{count} to -1."
                )
            embed = reader.run.model.embedding_of(reader.side)
            layers = [
                memory.layers[n - (n > 0)] if n else embed(batch, reader.side) for n in chosen
            ]
            yield (
                numbers,
                [memory if x is memory.states else Memory(x, memory.mask) for x in layers],
            )

    def _pool(self, reader: Reader, layers: Sequence[Memory]) -> list[list[float]]:
        pooled: list[Tensor] = [reader.run.model.heads["pooling"](each).float() for each in layers]
        if self.options.join == "concat":
            vectors = torch.cat(pooled, dim=1)
        elif len({each.shape for each in pooled}) == 1:
            vectors = torch.stack(pooled).mean(0)
        else:
            raise PlaitError("these `task.layers` differ in width. Set `task.join` to concat.")
        if self.options.normalize:
            vectors = nn.functional.normalize(vectors)
        return vectors[:, : self.options.truncate_dim].tolist()


def _spelt(vectors: Sequence[Sequence[float]]) -> str:
    return "\t".join(" ".join(f"{value:.6g}" for value in vector) for vector in vectors)
