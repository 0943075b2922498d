"""Opens a file of word vectors as a run."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plait import PlaitError, Run
from plait.data import Limits
from plait.interfaces import Importer
from plait_vectors.files.binary import read_binary
from plait_vectors.files.layout import Layout, layout_of, start_of, unsupported_model
from plait_vectors.files.text import read_text
from plait_vectors.files.vectors import Vectors


class VectorsImporter(Importer, name="word2vec"):
    """Word vectors in word2vec's text or binary form, GloVe's text, or fastText's .vec."""

    @classmethod
    def accepts(cls, source: str) -> bool:
        start = start_of(Path(source)) if Path(source).is_file() else b""
        return bool(unsupported_model(start) or layout_of(start))

    def recipe(self) -> dict[str, Any]:
        return {
            "task": "word_vectors",
            "tokenizer": {
                "type": "word",
                "split": "whitespace",
                "lowercase": False,
                "min_count": 1,
            },
            "model": {"dim": self._layout.dim},
            "objectives": [],
        }

    def prepare(self, run: Run) -> None:
        run.tokenizers["source"].adopt(list(self._vectors.words))

    def weights(self, run: Run) -> Mapping[str, Tensor]:
        (name, table), *others = run.model.state_dict().items()
        if others:
            raise PlaitError(
                f"holds word vectors alone, and the task {run.task.name} needs more. "
                "Train a recipe that names it in `init.from`.",
                file=self.source,
            )
        words = torch.from_numpy(self._vectors.table)
        controls = words.new_zeros(len(table) - len(words), words.size(1))
        return {name: torch.cat([controls, words])}

    @cached_property
    def _layout(self) -> Layout:
        start = start_of(Path(self.source))
        if (reason := unsupported_model(start)) or (layout := layout_of(start)) is None:
            raise PlaitError(reason or "is not a file of word vectors.", file=self.source)
        if layout.dim > Limits.vector_width or (layout.count or 0) > Limits.vector_words:
            raise PlaitError(
                f"the header claims over {Limits.vector_words:,} words, or over "
                f"{Limits.vector_width:,} numbers for each. It should give the two counts, in that "
                "order. Correct it.",
                file=self.source,
                line=1,
            )
        return layout

    @cached_property
    def _vectors(self) -> Vectors:
        file, layout = Path(self.source), self._layout
        if layout.binary:
            vectors = read_binary(file, layout.dim)
        else:
            vectors = read_text(file, layout.dim, header=layout.count is not None)
        vectors.finish(layout.count)
        return vectors
