"""What the tokenizers that learn their vocabulary from a corpus have in common."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from plait import PlaitError
from plait.interfaces import Tokenizer, Vocabulary, option
from plait_tokenizers import saving
from plait_tokenizers.spans import Span, locate
from plait_tokenizers.text import checked

CONTROL = ("<pad>", "<s>", "</s>", "<unk>")
PAD, BOS, EOS, UNK = range(len(CONTROL))


class LearnedTokenizer(Tokenizer):
    """Normalises, saves and loads. A subclass learns a state, as JSON, and works from it."""

    class Options(Tokenizer.Options):
        lowercase: bool = option(False, "Put all text in lower case.")
        normalize: Literal["none", "nfc", "nfd", "nfkc", "nfkd"] = option(
            "none", "The Unicode normal form to put all text in."
        )

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._state: dict[str, Any] = {}

    @abstractmethod
    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        """The state for these normalised texts. Its `tokens` take the ids after the controls."""

    @abstractmethod
    def _prepare(self) -> None:
        """Build whatever `_encode` and `_decode` need from a new state."""

    @abstractmethod
    def _encode(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def _spellings(self, text: str) -> Iterable[bytes]:
        """What each token of a normalised text holds of it, even a token that is unknown."""

    @property
    def vocabulary(self) -> Vocabulary:
        self._check_ready()
        return Vocabulary(len(self._tokens), PAD, BOS, EOS, UNK)

    def fit(self, texts: Iterable[str]) -> None:
        self._adopt(self._learn(map(self._normalized, texts)))

    def save(self, folder: Path) -> None:
        self._check_ready()
        saving.write(folder, {"type": self.name, "options": dict(self.options), **self._state})

    def load(self, folder: Path) -> None:
        state = saving.read(folder)
        if (name := state.pop("type")) != self.name:
            raise PlaitError(
                f"holds a {name} tokenizer, not {self.name}. Set `tokenizer: {name}`.", file=folder
            )
        # The vocabulary only fits text that is normalised and split as it was in training.
        self.options = self.Options(**state.pop("options"))
        self._adopt(state)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        self._check_ready()
        return self._encode([self._normalized(text) for text in texts])

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        size = self.vocabulary.size
        return [self._decode([each for each in ids if UNK <= each < size]) for ids in sequences]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        self._check_ready()
        return [self._tokens[each].replace(" ", "▁") for each in ids]

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        self._check_ready()
        return [locate(text, self._spellings(self._normalized(text))) for text in texts]

    def as_tokenizer_json(self) -> dict[str, Any]:
        """The content of a Hugging Face tokenizer.json that splits text in the same way."""
        raise PlaitError(
            f"a tokenizer.json cannot express the `{self.name}` tokenizer. Train with `bpe`."
        )

    def _adopt(self, state: dict[str, Any]) -> None:
        self._state = state
        self._tokens: list[str] = [*CONTROL, *state["tokens"]]
        self._prepare()

    def _check_ready(self) -> None:
        if not self._state:
            raise PlaitError(f"The {self.name} tokenizer is empty. Call `fit` or `load` first.")

    def _normalized(self, text: str) -> str:
        if self.options.normalize != "none":
            form: Any = self.options.normalize.upper()
            text = unicodedata.normalize(form, text)
        return checked(text.lower() if self.options.lowercase else text)
