"""Training examples from pairs, triplets or classes, and the metrics of retrieval."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plait import PlaitError, notice
from plait.interfaces import Assessment, Example, Row
from plait_classify.classes import normalize_label, quoted
from plait_classify.encoding import TextEncoder
from plait_classify.matches import NEGATIVES, is_match, matching_rule
from plait_classify.targets import Array

SCORES_PER_CHUNK = 1 << 24
"""The similarities that are held in memory at a time."""

Embedder = Callable[[Sequence[str], str], Tensor]
"""A function from texts and their prompt to their vectors [N, D]."""


def metric_names(top_k: int) -> list[str]:
    names = [f"ndcg@{top_k}", f"mrr@{top_k}", "accuracy@1", "recall@1", f"recall@{top_k}"]
    return list(dict.fromkeys(names))


def ranking_metrics(hits: Array, relevant: Array, top_k: int) -> dict[str, Array]:
    """Return each query's metrics, from 0 to 1.

    `hits` [Q, top_k] is 1 where a query's result at that rank is relevant, and `relevant` [Q]
    counts all its relevant documents.
    """
    ranks = np.arange(1, top_k + 1)
    gains, relevant = 1 / np.log2(ranks + 1), np.maximum(relevant, 1)
    ideal = gains.cumsum()[np.minimum(relevant, top_k).astype(int) - 1]
    return {
        f"ndcg@{top_k}": hits @ gains / ideal,
        f"mrr@{top_k}": (hits / ranks).max(1),
        "accuracy@1": hits[:, 0],
        "recall@1": hits[:, 0] / relevant,
        f"recall@{top_k}": hits.sum(1) / relevant,
    }


def nearest(queries: Tensor, documents: Tensor, count: int) -> list[list[int]]:
    """Return the `count` documents with the highest cosine similarity to each query, in order."""
    queries, documents = (nn.functional.normalize(each) for each in (queries, documents))
    chunks = queries.split(max(SCORES_PER_CHUNK // len(documents), 1))
    found = [(each @ documents.T).topk(min(count, len(documents))).indices for each in chunks]
    return list(torch.cat(found).tolist())


@dataclass(frozen=True)
class Retrieval:
    """The part of `embed` that reads rows of texts that belong together.

    A row is a `text` with either a `pair`, any negatives and perhaps a `label` that says whether
    the pair matches, or else with a `label` that is its class.
    """

    query_prompt: str
    document_prompt: str
    positive: float | list[str] | None
    top_k: int
    learned: Mapping[str, Any]

    def learn(self, rows: Iterable[Row]) -> dict[str, Any]:
        first = next(rest := iter(rows))
        if "label" not in first:
            if self.positive is not None:
                raise PlaitError("`task.positive` is set, but the pairs have no `label` column.")
            return {}
        labels = Counter(row["label"] for row in chain([first], rest) if row["label"].strip())
        if "pair" not in first:
            _check_classes(labels)
            return {}
        rule = matching_rule(labels, self.positive)
        matching = {label: count for label, count in labels.items() if is_match(label, rule)}
        if not matching:
            raise PlaitError(
                f"no training pair matches: their labels are {quoted(sorted(labels))}. Set "
                "`task.positive` to the labels that do, or to the lowest score that does."
            )
        few = isinstance(rule, list) or len(labels) <= 2
        which = f"the label {quoted(matching)}" if few else f"a score of {rule:g} or more"
        notice(
            f"{sum(matching.values()):,} of the {labels.total():,} training pairs have {which}, "
            "and count as matches. The others are negatives. Set `task.positive` to choose."
        )
        return {"positive": rule}

    def examples(self, encoder: TextEncoder, rows: Sequence[Row]) -> list[Example | str]:
        side, judged = encoder.side, self._judge(rows)
        fields = [field for field in ("text", "pair", *NEGATIVES) if field in rows[0]]
        prompts = dict.fromkeys(fields, self.document_prompt) | {"text": self.query_prompt}
        encoded = {f: encoder.encode([[prompts[f] + row[f]] for row in rows]) for f in fields}
        examples: list[Example | str] = []
        for n, row in enumerate(rows):
            needed = [field for field in ("text", "pair", "label") if field in row]
            if empty := [field for field in needed if not row[field].strip()]:
                examples.append(f"an empty {empty[0]}")
                continue
            example: Example = {
                side if f == "text" else f"{f}.{side}": encoded[f][n].ids if row[f].strip() else []
                for f in fields
            }
            example["truncated"] = [1] * any(encoded[field][n].truncated for field in fields)
            if "pair" not in row:
                example["label"] = [zlib.crc32(normalize_label(row["label"]).encode()) >> 1]
            elif "label" in row:
                example["match"] = [int(judged[n])]
            examples.append(example)
        return examples

    def relevant(self, rows: Sequence[Row]) -> tuple[dict[str, set[str]], list[str]]:
        """Return each query's relevant documents, and all the documents to search.

        With classes, every text is both. Its class's set then includes the text itself.
        """
        rows = [{field: text.strip() for field, text in row.items()} for row in rows]
        relevant: defaultdict[str, set[str]] = defaultdict(set)
        if "pair" in rows[0]:
            for row, matches in zip(rows, self._judge(rows), strict=True):
                if matches and row["text"] and row["pair"]:
                    relevant[row["text"]].add(row["pair"])
            documents = {row.get(field, "") for row in rows for field in ("pair", *NEGATIVES)}
        else:
            labelled = [(r["text"], normalize_label(r["label"])) for r in rows if all(r.values())]
            members: defaultdict[str, set[str]] = defaultdict(set)
            for text, label in labelled:
                members[label].add(text)
            for text, label in labelled:
                if len(own := members[label]) > 1:
                    relevant[text] = relevant[text] | own if text in relevant else own
            documents = {text for text, _ in labelled}
        # Ties must not be broken by the order of the file, in which a query is beside its answer.
        return relevant, sorted(documents - {""}, key=lambda x: (zlib.crc32(x.encode()), x))

    def partners(self, rows: Sequence[Row], train: Callable[[], Iterable[Row]]) -> list[Row]:
        """Return a training text for each class that has one text here, if most classes do.

        That is what a split looks like when it is held out from many small classes.
        """
        if "pair" in rows[0]:
            return []
        sizes = Counter(normalize_label(row["label"]) for row in rows if row["label"].strip())
        lone = {label for label, size in sizes.items() if size == 1}
        found: dict[str, Row] = {}
        for row in train() if 2 * len(lone) > len(sizes) else ():
            if "pair" not in row and (label := normalize_label(row["label"])) in lone:
                found.setdefault(label, row)
        return list(found.values())

    def require_queries(self, rows: Sequence[Row]) -> tuple[dict[str, set[str]], list[str]]:
        relevant, documents = self.relevant(rows)
        if not relevant:
            need = "a pair that matches" if "pair" in rows[0] else "two texts of one class"
            raise PlaitError(
                f"retrieval cannot be scored without {need}, and these {len(rows):,} record(s) "
                "have none. Give more records, or hold more out with `data.split`."
            )
        return relevant, documents

    def assess(self, embed: Embedder, rows: Sequence[Row], partners: list[Row]) -> Assessment:
        """Search all the split's documents with each query. A query never finds its own text."""
        relevant, documents = self.require_queries([*rows, *partners])
        texts, by_class = [row["text"].strip() for row in rows], "pair" not in rows[0]
        queries = [text for text in dict.fromkeys(texts) if text in relevant]
        vectors = embed(documents, self.query_prompt if by_class else self.document_prompt)
        if by_class:
            place = {text: number for number, text in enumerate(documents)}
            asked = vectors[[place[each] for each in queries]]
        else:
            asked = embed(queries, self.query_prompt)
        hits, best = np.zeros((len(queries), self.top_k)), {}
        for n, found in enumerate(nearest(asked, vectors, self.top_k + 1)):
            query, wanted = queries[n], relevant[queries[n]]
            skipped = query if by_class or query not in wanted else None
            results = [documents[each] for each in found if documents[each] != skipped]
            hits[n, : len(results)] = [each in wanted for each in results[: self.top_k]]
            best[query] = results[0]
        counts = np.array([len(relevant[each]) - by_class for each in queries], dtype=float)
        metrics = ranking_metrics(hits, counts, self.top_k)

        # Each query counts once, so the rows that repeat it share its weight.
        number = {query: n for n, query in enumerate(queries)}
        repeats, index = Counter(texts), [number.get(text, 0) for text in texts]
        weights = np.array([(text in number) / repeats[text] for text in texts])
        statistics = {
            name: np.column_stack([100 * values[index] * weights, weights])
            for name, values in metrics.items()
        }
        classes = {row["text"].strip(): row.get("label", "") for row in chain(rows, partners)}
        records = []
        for text, row in zip(texts, rows, strict=True):
            output, wanted = best.get(text, ""), relevant.get(text, {""})
            if by_class:
                reference, output = row["label"], classes[output] if output else ""
            else:
                reference = output if output in wanted else min(wanted)
            records.append({"input": row["text"], "reference": reference, "output": output})
        details = {"queries": len(queries), "documents": len(documents)}
        return Assessment(records, statistics, details=details)

    def _judge(self, rows: Sequence[Row]) -> list[bool]:
        """Return whether each row's pair matches. Without a label column, all do."""
        if not {"pair", "label"} <= rows[0].keys():
            return [True] * len(rows)
        labels = [row["label"] for row in rows]
        rule = self.learned.get("positive") if self.positive is None else None
        rule = matching_rule(labels, self.positive) if rule is None else rule
        return [bool(label.strip()) and is_match(label, rule) for label in labels]


def _check_classes(labels: Counter[str]) -> None:
    sizes = Counter(map(normalize_label, labels.elements()))
    if len(sizes) < 2 or max(sizes.values()) < 2:
        raise PlaitError(
            f"{labels.total():,} training records have {len(sizes):,} different label(s), but "
            "contrastive training needs two classes, and two texts in a class. Check the `label` "
            "column. For pairs of texts, set the `pair` column."
        )
