"""a is to b as c is to what? (Mikolov et al. 2013)"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from plait import PlaitError
from plait_vectors.tasks.questions import UNCOVERED, Answers, caseless_rows, cells_of, lines
from plait_vectors.tasks.space import Space

AT_ONCE = 128
SYNTACTIC = "gram"
"""How the names of the sections on grammar start."""


def answer(space: Space, files: Sequence[str], candidates: int) -> Answers:
    """The word nearest to b − a + c, but for those three, in any case.

    Only the commonest words are candidates, and a question with any other word is left out.
    """
    sections, questions = zip(*(each for file in files for each in _read(file)), strict=True)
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
    details = {name: score(statistics[own].sum(0)) for name, own in kinds.items()}
    # Each pair of words is asked for many times, and is mostly right or mostly wrong.
    pairs = [f"{c} {d}" for _, _, c, d in questions]
    return Answers(records, statistics, details if syntactic.any() else {}, pairs)


def score(totals: NDArray[np.float64]) -> float:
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


def _read(file: str) -> Iterator[tuple[str, list[str]]]:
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
