"""A map of the commonest words, for a model that is an embedding alone."""

import base64
import hashlib
from dataclasses import dataclass
from importlib import resources
from unicodedata import east_asian_width

import torch
from torch import Tensor, nn

from plait.analysis.report.tsne import lay_out
from plait.runs.run import Run

WORDS, NEIGHBOURS = 3000, 8
WIDTH, HEIGHT, MARGIN = 1000, 700, 50
LETTER, LINE = 7, 14
"""The room that a label takes."""
LONGEST = 40


@dataclass(frozen=True)
class WordMap:
    words: list[tuple[str, int, int, list[int]]]
    """Each with its x, its y, and the places in this list of its nearest neighbours."""
    labelled: list[int]
    """Those whose names fit, with the commonest served first."""
    script: str
    size: tuple[int, int] = (WIDTH, HEIGHT)

    @property
    def policy(self) -> str:
        """Lets this one script run, and no other."""
        digest = base64.b64encode(hashlib.sha256(self.script.encode()).digest()).decode()
        return f"; script-src 'sha256-{digest}'"


@torch.no_grad()
def word_map(run: Run) -> WordMap | None:
    model = run.model
    if model.embedding is None or model.encoder or model.decoder:
        return None
    ids = dict([*run.tokenizers["source"].words().items()][:WORDS])
    table = model.embedding.token_vectors()
    if table is None or len(ids) < 4 or not table.any():  # zeros have learned nothing
        return None
    vectors = nn.functional.normalize(table[list(ids.values())].float().cpu().nan_to_num())
    nearest = _nearest(vectors)
    found = zip(ids, _pixels(lay_out(nearest)), nearest.tolist(), strict=True)
    words = [(word[:LONGEST], x, y, near) for word, (x, y), near in found]
    script = (
        resources.files("plait.analysis.report")
        .joinpath("templates/word_map.js")
        .read_text("utf-8")
    )
    return WordMap(words, _fitting(words), script)


def _nearest(vectors: Tensor) -> Tensor:
    cosines = (vectors @ vectors.T).fill_diagonal_(-2)
    return cosines.topk(min(NEIGHBOURS, len(vectors) // 3)).indices


def _pixels(places: Tensor) -> list[list[int]]:
    places = places - places.amin(0)
    room = torch.tensor([WIDTH, HEIGHT]) - 2 * MARGIN
    return (MARGIN + room * places / places.amax(0).clamp(min=1e-9)).int().tolist()


def _fitting(words: list[tuple[str, int, int, list[int]]]) -> list[int]:
    taken: set[tuple[int, int]] = set()
    labelled = []
    for n, (word, x, y, _) in enumerate(words):
        half = (1 + sum(1 + (east_asian_width(each) == "W") for each in word)) * LETTER // 2
        across = range((x - half) // LETTER, (x + half) // LETTER + 1)
        cells = {(column, row) for column in across for row in range(y // 2, (y + LINE) // 2)}
        if taken.isdisjoint(cells):
            taken |= cells
            labelled.append(n)
    return labelled
