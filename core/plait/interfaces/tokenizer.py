"""Turns text into token ids and back."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from plait.interfaces.part import Part
from plait.interfaces.vocabulary import Vocabulary


class Tokenizer(Part, kind="tokenizer"):
    """Usable after `fit` or `load`. Text never becomes a control token, and none is added."""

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
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]: ...

    @abstractmethod
    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token as readable text."""
