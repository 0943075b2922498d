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
    stop: tuple[int, ...] = ()
    """The tokens that end generation, if `eos` is not the only one."""

    @property
    def ends(self) -> tuple[int, ...]:
        """The tokens that end generation."""
        return self.stop or (self.eos,)

    @property
    def control(self) -> frozenset[int]:
        ids = (self.pad, self.bos, self.eos, self.unk, self.mask)
        return frozenset(each for each in ids if each is not None)

    @property
    def hidden(self) -> int:
        """What stands for a hidden token. Masks mark padding, so its id is free to serve."""
        return self.pad if self.mask is None else self.mask


class Unknown(int):
    """The unknown token's id, with the `text` that it stands for, to be spelt or decoded."""

    text: str

    def of(self, text: str) -> "Unknown":
        self.text = text
        return self
