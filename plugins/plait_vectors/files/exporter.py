"""Writes a run's embedding as word2vec does."""

import re
from pathlib import Path

from plait import PlaitError, Run, notice
from plait.data import uncompressed_name
from plait.interfaces import Exporter


class Word2VecExporter(Exporter, name="word2vec"):
    """Any model's word vectors in word2vec's text form, or its binary one for a name in .bin."""

    def write(self, run: Run, path: Path) -> None:
        embedding = run.model.embedding
        if embedding is None or (table := embedding.token_vectors()) is None or not table.any():
            raise PlaitError(
                "this model has no vector for each word, so there is nothing to write as word2vec. "
                "Export one whose `embedding` is lookup or fasttext."
            )
        side = "target" if run.model.encoder is None else "source"
        words = _without_spaces(run.tokenizers[side].words())
        binary = uncompressed_name(path).endswith(".bin")
        vectors = table.detach().float().cpu().numpy()
        numbers = " ".join(["%.9g"] * vectors.shape[1])  # nine digits give back the same float32
        with path.open("wb") as file:
            file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
            for word, id_ in words.items():
                row = vectors[id_]
                body = row.astype("<f4").tobytes() if binary else (numbers % tuple(row)).encode()
                file.write(word.encode() + b" " + body + b"\n")


def _without_spaces(words: dict[str, int]) -> dict[str, int]:
    """A space ends a word in these files."""
    written: dict[str, int] = {}
    spaced = []
    for word, id_ in words.items():
        if (joined := re.sub(r"[ \t\n\r\x00]", "_", word)) != word:
            spaced.append(word)
        if joined == word or joined not in words:
            written.setdefault(joined, id_)
    if spaced:
        notice(f"{len(spaced):,} token(s), such as {spaced[0]!r:.60}, have _ in place of spaces.")
    return written
