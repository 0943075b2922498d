"""What a model must know of a tokenizer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vocabulary:
    """How many ids there are, and which of them are not text."""

    size: int
    pad: int = 0
    bos: int = 1
    eos: int = 2
    unk: int | None = 3

    @property
    def control(self) -> frozenset[int]:
        return frozenset({self.pad, self.bos, self.eos, self.pad if self.unk is None else self.unk})
