"""Words as directions.
What the sets of questions about words share.
a is to b as c is to what? (Mikolov et al. 2013)
How well cosines follow people's ratings of pairs of words.
"""

import csv
import difflib
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import PlaitError, notice
from plait.data import read_lines, uncompressed_name
from plait.interfaces import Assessment, RunContext

SUGGESTIONS = 3
SUGGESTED_FROM = 100_000
"""The commonest words. Comparing spellings is slow."""


class Space:
    """A run's words, commonest first, and their `vectors` [V, D] at length 1."""

    def __init__(self, run: RunContext) -> None:
        self.tokenizer, self.embedding = run.tokenizers["source"], run.model.embedding_of("source")
        ids, table = self.tokenizer.words(), self.embedding.token_vectors()
        assert table is not None
        self.words, self._ids, self._table = list(ids), list(ids.values()), table.detach()
        self.rows = {word: row for row, word in enumerate(self.words)}

    @cached_property
    def vectors(self) -> Tensor:
        return self.unit(slice(None))

    def unit(self, rows: slice | list[int]) -> Tensor:
        ids = self._ids[rows] if isinstance(rows, slice) else [self._ids[row] for row in rows]
        found = self._table[ids].float()
        return nn.functional.normalize(found, dim=1, out=found)

    def row(self, word: str) -> int | None:
        """That of the word as typed, or else as the tokenizer would write it."""
        if word not in self.rows and len(ids := self.tokenizer.encode([word])[0]) == 1:
            if ids[0] in self.tokenizer.vocabulary.control:
                return None
            [written] = self.tokenizer.decode([ids])
            if len(written) < len(unicodedata.normalize("NFC", word)):
                return None  # the tokenizer dropped some of it, as it does the digits of 1990s
            word = written
        return self.rows.get(word)

    def vector(self, word: str) -> Tensor | None:
        """As it was learned, or made from its letters if the embedding can."""
        if (row := self.row(word)) is not None:
            return self._table[self._ids[row]].float()
        spelt = self.embedding.spell([word if self._cased else word.lower()])
        return None if spelt is None or not spelt.any() else spelt[0].detach().float()

    def suggestions(self, word: str) -> list[str]:
        recased = [each for each in (word.lower(), word.title(), word.upper()) if each in self.rows]
        near = difflib.get_close_matches(word.lower(), self.words[:SUGGESTED_FROM], SUGGESTIONS)
        return list(dict.fromkeys([*recased, *near]))[:SUGGESTIONS]

    @cached_property
    def _cased(self) -> bool:
        return any(word != word.lower() for word in self.words)


def nearest(
    vectors: Tensor, query: Tensor, count: int, without: frozenset[int] = frozenset()
) -> list[tuple[int, float]]:
    """The rows of `vectors`, which have length 1, closest to `query`, each with its cosine."""
    cosines = vectors @ nn.functional.normalize(query.to(vectors), dim=0)
    values, rows = torch.topk(cosines, min(count + len(without), len(cosines)))
    found = zip(rows.tolist(), values.tolist(), strict=True)
    return [(row, cosine) for row, cosine in found if row not in without][:count]


UNCOVERED = "(a word is unknown)"
SEPARATORS = "\t;,"


@dataclass(frozen=True)
class Answers:
    records: list[dict[str, Any]]
    statistics: NDArray[np.float64]
    """A row a question. It starts with 1 if the question was answered, and is all 0 if not."""
    details: dict[str, float] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    """What each question shares with others. If empty, its input."""


def name_of(file: str) -> str:
    return PurePath(uncompressed_name(file)).stem


def available(files: Sequence[str], key: str) -> bool:
    """A shipped set that cannot be downloaded costs its score, and not the run."""
    try:
        for file in files:
            if file.startswith("corpus:"):
                next(read_lines(file))
    except PlaitError as error:
        notice(f"{error} Until then it gives no score. `{key}=[]` does without.")
        return False
    return True


def lines(file: str) -> Iterator[tuple[int, str]]:
    """With their numbers, and without comments or blanks."""
    for number, line in enumerate(read_lines(file), 1):
        if line.strip().strip(SEPARATORS) and not line.lstrip().startswith("#"):
            yield number, line.strip()


def cells_of(line: str, count: int) -> list[str]:
    """Split at whichever separator makes `count` cells that are not empty, or else at spaces."""
    for separator in SEPARATORS:
        with suppress(csv.Error):
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if len(cells := [cell.strip() for cell in row if cell.strip()]) == count:
                return cells
    return line.split()


def caseless_rows(space: Space, limit: int | None = None) -> dict[str, int]:
    """Each word in lower case, with the row of its commonest spelling."""
    return {word.lower(): row for row, word in reversed(list(enumerate(space.words[:limit])))}


def assessment(answers: dict[str, Answers]) -> Assessment:
    """Every metric has a row for every question, which is 0 for those of the others."""
    records = [record for each in answers.values() for record in each.records]
    statistics, start = {}, 0
    details: dict[str, Any] = {"examples": len(records)}
    for name, own in answers.items():
        rest = len(records) - start - len(own.records)
        statistics[name] = np.pad(own.statistics, ((start, rest), (0, 0)))
        start += len(own.records)
        details |= own.details | {f"{name}_coverage": 100 * float(own.statistics[:, 0].mean())}
    groups = [
        group
        for own in answers.values()
        for group in own.groups or [record["input"] for record in own.records]
    ]
    return Assessment(records, statistics, details=details, groups=groups)


AT_ONCE = 128
SYNTACTIC = "gram"
"""How the names of the sections on grammar start."""


def answer_analogies(space: Space, files: Sequence[str], candidates: int) -> Answers:
    """The word nearest to b − a + c, but for those three, in any case.

    Only the commonest words are candidates, and a question with any other word is left out.
    """
    sections, questions = zip(
        *(each for file in files for each in read_analogies(file)), strict=True
    )
    rows = caseless_rows(space, candidates)
    words = torch.tensor([[rows.get(word.lower(), -1) for word in each] for each in questions])
    covered = (words >= 0).all(1)
    guesses = torch.full((len(words),), -1)
    if covered.any():
        spellings = torch.tensor([rows[word.lower()] for word in space.words[:candidates]])
        guesses[covered] = _guess(space.unit(slice(candidates)), spellings, words[covered, :3])
    statistics = torch.stack([covered, covered & (guesses == words[:, 3])], 1).double().numpy()
    records = [
        {
            "input": f"{b} - {a} + {c}",
            "reference": d,
            "output": space.words[guess] if guess >= 0 else UNCOVERED,
        }
        for (a, b, c, d), guess in zip(questions, guesses.tolist(), strict=True)
    ]
    syntactic = np.array([section.startswith(SYNTACTIC) for section in sections])
    kinds = {"analogy_semantic": ~syntactic, "analogy_syntactic": syntactic}
    details = {name: score_analogies(statistics[own].sum(0)) for name, own in kinds.items()}
    # Each pair of words is asked for many times, and is mostly right or mostly wrong.
    pairs = [f"{c} {d}" for _, _, c, d in questions]
    return Answers(records, statistics, details if syntactic.any() else {}, pairs)


def score_analogies(totals: NDArray[np.float64]) -> float:
    answered, right = totals
    return float(100 * right / max(answered, 1))


def _guess(vectors: torch.Tensor, spellings: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
    """`spellings` leads from each row to that of the word's commonest spelling."""
    ranked = min(3 * int(spellings.bincount().max()) + 1, len(vectors))
    guesses = []
    for some in given.split(AT_ONCE):
        a, b, c = vectors[some.T]
        best = spellings[((b - a + c) @ vectors.T).topk(ranked).indices.cpu()]
        allowed = (best.unsqueeze(2) != some.unsqueeze(1)).all(2)
        guesses.append(best.gather(1, allowed.int().argmax(1, keepdim=True))[:, 0])
    return torch.cat(guesses)


def read_analogies(file: str) -> Iterator[tuple[str, list[str]]]:
    section, empty = "", True
    for number, line in lines(file):
        if line.startswith(":"):
            section = line[1:].strip()
        elif len(words := cells_of(line, 4)) == 4:
            empty = False
            yield section, words
        else:
            raise PlaitError(
                f"has {len(words)} word(s). Write an analogy as four: man woman king queen.",
                file=file,
                line=number,
            )
    if empty:
        raise PlaitError("has no analogies. Write four words a line.", file=file)


RATING = re.compile(r"[-+]?(\d{1,99}[.,]?\d*|\.\d+)([eE][-+]?\d{1,2})?")
"""With a point or a comma. Ratings are small, so a comma never parts thousands."""
MOST_LINES_ABOVE = 3


def answer_similarities(space: Space, file: str) -> Answers:
    """Case is ignored, and a pair with an unknown word is left out."""
    from scipy.stats import rankdata

    rows, pairs = caseless_rows(space), list(read_similarities(file))
    if not pairs:
        raise PlaitError("has no rated pairs. Write two words and a number a line.", file=file)
    found = np.array([[rows.get(word.lower(), -1) for word in pair[:2]] for pair in pairs])
    covered = found.min(1) >= 0
    first, second = (space.unit(side.tolist()) for side in found[covered].T)
    cosines = np.zeros(len(pairs))
    cosines[covered] = (first * second).sum(1).cpu().numpy()
    x, y = rankdata(cosines[covered]), rankdata(np.array([pair[2] for pair in pairs])[covered])
    statistics = np.zeros((len(pairs), 6))
    statistics[covered] = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], 1)
    records = [
        {"input": f"{a} ~ {b}", "reference": f"{rating:g}", "output": f"{cosine:.3f}"}
        | ({} if known else {"output": UNCOVERED})
        for (a, b, rating), cosine, known in zip(pairs, cosines, covered, strict=True)
    ]
    return Answers(records, statistics)


def score_similarities(totals: NDArray[np.float64]) -> float:
    """Spearman's ρ, the correlation of the ranks. It is 0 where there is nothing to rank."""
    n, x, y, xx, yy, xy = totals
    spread = (n * xx - x * x) * (n * yy - y * y)
    return float((n * xy - x * y) / math.sqrt(spread)) if spread > 0 else 0.0


def read_similarities(file: str) -> Iterator[tuple[str, str, float]]:
    """A title and a header may stand above the first pair."""
    above: list[str] | None = []
    for number, line in lines(file):
        cells = cells_of(line, 3)
        if len(cells) == 3 and RATING.fullmatch(cells[2]):
            if above and not (len(above) == 1 and above[0].lower().lstrip('"').startswith("word")):
                notice(f"{file}:{number} is the first rated pair. What stands above is skipped.")
            above = None
            yield cells[0], cells[1], float(cells[2].replace(",", "."))
        elif above is None or len(above) >= MOST_LINES_ABOVE:
            raise PlaitError(
                f"{line!r:.60} is not two words and a number, such as: cat tiger 7.35",
                file=file,
                line=number,
            )
        else:
            above.append(line)
