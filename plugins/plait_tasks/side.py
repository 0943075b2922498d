"""One side of a text-to-text model."""

from collections.abc import Sequence

from plait import Run

MAX_INPUT_LENGTH = 2048
"""The default limit on a source, in tokens. Attention's cost is quadratic in the length."""
MAX_CHARACTERS_PER_TOKEN = 256
"""A text with more characters than this for each token of the limit is not tokenized whole."""


class Side:
    """The `source` or the `target` of a run: its tokenizer, and the longest text that it takes.

    A position table sets the limit. For a stack that has none, it is `max_tokens`.
    """

    def __init__(self, run: Run, name: str, max_tokens: int) -> None:
        stack = run.model.encoder if name == "source" else run.model.decoder
        assert stack is not None
        self.name = name
        self.tokenizer = run.tokenizers[name]
        self.vocabulary = run.model.vocabularies[name]
        self.has_position_table = stack.limit is not None
        self.room = stack.limit - 1 if stack.limit else max_tokens  # one goes to a control token

    def encode(self, texts: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
        """Each text's ids, truncated to the limit, and whether it was past the limit."""
        length = MAX_CHARACTERS_PER_TOKEN * max(self.room, MAX_INPUT_LENGTH)
        kept = slice(-length, None) if self.tokenizer.backward else slice(length)
        sequences = self.tokenizer.encode([text[kept] for text in texts])
        too_long = [
            len(ids) > self.room or len(text) > length
            for ids, text in zip(sequences, texts, strict=True)
        ]
        return [ids[: self.room] for ids in sequences], too_long

    def frame(self, ids: list[int]) -> list[int]:
        """Add the control tokens: a source is ended, and a target is begun too."""
        start = [self.vocabulary.bos] if self.name == "target" else []
        return [*start, *ids, self.vocabulary.eos]
