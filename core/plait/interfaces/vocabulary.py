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
    mask: int | None = None

    @property
    def control(self) -> frozenset[int]:
        ids = (self.pad, self.bos, self.eos, self.unk, self.mask)
        return frozenset(each for each in ids if each is not None)
