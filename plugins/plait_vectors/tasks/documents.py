"""Document vectors."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import Model, PlaitError, Run, notice
from plait.interfaces import Assessment, Example, Row, option
from plait_vectors.compiled.inference import Inference
from plait_vectors.objectives.paragraph import document_table
from plait_vectors.tasks.base import DEFAULTS, NO_WORDS, VectorTask
from plait_vectors.tasks.space import nearest

TITLE = 60


class DocumentVectors(VectorTask, name="document_vectors"):
    """Learns a vector for each record. Answers a new text with the documents nearest to it.

    Documents are numbered by their place in the training data, from 1. Equal ones are one.
    """

    defaults = DEFAULTS | {"objectives": ["pv_dm"]}

    class Options(VectorTask.Options):
        passes: int = option(20, "Passes over a new text to infer its vector.", ge=1, neutral=True)
        probes: int = option(
            300, "Training documents, evenly spread, that are scored.", ge=1, neutral=True
        )

    options: Options

    @property
    def metrics(self) -> dict[str, bool]:
        return {"self_retrieval": True}

    def learn(self, rows: Iterable[Row]) -> dict[str, Any]:
        documents: dict[str, tuple[int, str]] = {}
        for number, row in enumerate(rows, 1):
            documents.setdefault(_digest(row["text"]), (number, _title(row["text"])))
        numbers, titles = zip(*documents.values(), strict=True)
        rows_by_digest = {digest: row for row, digest in enumerate(documents, 1)}
        return {"rows": rows_by_digest, "numbers": list(numbers), "titles": list(titles)}

    def heads(self, model: Model) -> dict[str, nn.Module]:
        heads, dim = super().heads(model), model.embedding_of("source").output_dim
        return heads | {"documents": document_table(len(self.learned.get("rows", "?")), dim)}

    def examples(self, run: Run, rows: Sequence[Row], *, training: bool) -> list[Example | str]:
        texts = [row["text"] for row in rows]
        found: list[Example | str] = []
        for text, pieces in zip(texts, self.known_words(run, texts), strict=True):
            row = self.learned["rows"].get(_digest(text), 0) if training else 0
            found += [{"source": piece, "document": [row]} for piece in pieces] or [NO_WORDS]
        return found

    def predict(self, run: Run, inputs: Sequence[str]) -> list[dict[str, Any]]:
        records = list(self._answers(run, inputs))
        if lost := sum(bool(each["input"].strip()) and not each["vector"] for each in records):
            notice(f"{lost:,} of {len(records):,} texts have {NO_WORDS}, and so no neighbours.")
        return records

    def assess(self, run: Run, rows: Sequence[Row]) -> Assessment:
        """Whether a training document, inferred as if it were new, is nearest to itself."""
        self.mention_unused_test(run)
        numbers = self.learned["numbers"]
        places = np.linspace(0, len(numbers) - 1, min(self.options.probes, len(numbers)), dtype=int)
        digests = list(self.learned["rows"])
        wanted = {digests[place]: place + 1 for place in places.tolist()}
        texts = {wanted[d]: r["text"] for r in run.rows() if (d := _digest(r["text"])) in wanted}
        if not texts:
            raise PlaitError(
                "`data.train` has none of the documents that this run learned. Name that text."
            )
        records, hits = [], []
        for row, answer in zip(texts, self._answers(run, list(texts.values())), strict=True):
            first = [self._label(each) for each in answer["neighbours"][:1]]
            own = self._label(self._described(row - 1))
            records.append(
                {"input": answer["input"][:300], "reference": own, "output": "".join(first)}
            )
            hits.append([1, first == [own]])
        statistics = {"self_retrieval": np.array(hits, float).reshape(-1, 2)}
        return Assessment(records, statistics, details={"examples": len(records)})

    def score(self, metric: str, totals: NDArray[np.float64]) -> float:
        return float(100 * totals[1] / max(totals[0], 1))

    def _answers(self, run: Run, texts: Sequence[str]) -> Iterator[dict[str, Any]]:
        table = run.model.heads["documents"].weight
        assert isinstance(table, Tensor)
        documents, infer = nn.functional.normalize(table[1:]), Inference(run, self.options.passes)
        for text, pieces in zip(texts, self.known_words(run, texts), strict=True):
            vector = torch.from_numpy(infer(pieces)) if pieces else None
            found = [] if vector is None else nearest(documents, vector, self.options.neighbours)
            neighbours = [self._described(row) | {"cosine": cosine} for row, cosine in found]
            yield {
                "input": text,
                "output": "\t".join(map(self._label, neighbours)),
                "neighbours": neighbours,
                "vector": None if vector is None else vector.tolist(),
            }

    def _described(self, place: int) -> dict[str, Any]:
        return {"document": self.learned["numbers"][place], "title": self.learned["titles"][place]}

    @staticmethod
    def _label(described: dict[str, Any]) -> str:
        return f"{described['document']}: {described['title']}"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _title(text: str) -> str:
    """The start of the first line."""
    line = " ".join(text.strip().partition("\n")[0].split())
    return line if len(line) <= TITLE else f"{line[:TITLE]}…"
