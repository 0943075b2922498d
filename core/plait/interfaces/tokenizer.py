"""Turns text into token ids and back."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from plait.errors import PlaitError
from plait.interfaces.part import Part
from plait.interfaces.vocabulary import Vocabulary


class Tokenizer(Part, kind="tokenizer"):
    """Usable after `fit` or `load`. Text never becomes a control token, and none is added.

    Attributes:
        backward: whether `encode` gives the last token first, and `decode` takes them so.
        truncation_side: the end that a task removes from a text that is too long.
    """

    backward = False
    truncation_side: Literal["right", "left"] = "right"

    @abstractmethod
    def fit(self, texts: Iterable[str]) -> None:
        """Learn the vocabulary. The same texts always give the same one."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all that `load` needs into an existing, empty folder."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Read what `save` wrote, and nothing else."""

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids. That of a word outside the vocabulary may be an `Unknown`."""

    @abstractmethod
    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]: ...

    @abstractmethod
    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token as readable text."""

    def words(self) -> dict[str, int]:
        """Each text token as it is written alone, with its id. Of two alike, the first counts."""
        ids = sorted(set(range(self.vocabulary.size)) - self.vocabulary.control)
        found: dict[str, int] = {}
        for id_ in ids:
            found.setdefault(self.decode([[id_]])[0], id_)
        found.pop("", None)
        return found

    def spans(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """For each token that `encode` gives, the slice of the text, as given, that it came from.

        A slice starts at no space, unless the token holds nothing else.
        """
        raise PlaitError(f"the tokenizer {self.name} does not say where its tokens come from.")

    def frame(
        self, first: Sequence[int], second: Sequence[int] | None = None
    ) -> tuple[list[int], list[int | None]]:
        """One text or a pair with the control tokens that an encoder expects around them.

        Also gives, for each id, the text that it belongs to: 0, 1, or None for a control token.
        """
        bos, eos = self.vocabulary.bos, self.vocabulary.eos
        ids, owners = [bos, *first, eos], [None, *[0] * len(first), None]
        if second is None:
            return ids, owners
        return [*ids, *second, eos], [*owners, *[1] * len(second), None]

    def adopt(self, tokens: Sequence[str]) -> None:
        """Take these tokens, in order after the control tokens, instead of learning any."""
        raise PlaitError(f"the tokenizer {self.name} cannot be given a vocabulary. Use `word`.")

    def grow(self, texts: Iterable[str], most: int) -> None:
        """Learn up to `most` more tokens. Those that it has keep their ids."""
        raise PlaitError(
            f"the vocabulary of the tokenizer {self.name} cannot grow. Use `init.vocabulary: own`."
        )
