"""One side of a text-to-text model."""

import sys
from collections.abc import Sequence

from plait import Run, notice


class Side:
    """The `source` or the `target` of a run: its tokenizer, and the room in its stack."""

    def __init__(self, run: Run, name: str) -> None:
        stack = run.model.encoder if name == "source" else run.model.decoder
        assert stack is not None
        self.name = name
        self.tokenizer = run.tokenizers[name]
        self.vocabulary = run.model.vocabularies[name]
        self.room = (stack.limit or sys.maxsize) - 1  # one position goes to a control token

    def cut(self, sequences: Sequence[list[int]]) -> list[list[int]]:
        """Shorten, with a notice, what the stack has no room for."""
        if count := sum(len(ids) > self.room for ids in sequences):
            notice(
                f"{count} {self.name} text(s) pass the model's limit of {self.room + 1} positions, "
                "so the model sees only their beginnings."
            )
        return [ids[: self.room] for ids in sequences]

    def frame(self, ids: list[int]) -> list[int]:
        """Add the control tokens: a source is ended, and a target is begun too."""
        start = [self.vocabulary.bos] if self.name == "target" else []
        return [*start, *ids, self.vocabulary.eos]
