"""What a model needs to know about its tokenizer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vocabulary:
    """The vocabulary size, and the ids of the control (special) tokens."""

    size: int
    pad: int = 0
    bos: int = 1
    eos: int = 2
    unk: int | None = 3
    mask: int | None = None
    stop: tuple[int, ...] = ()
    """The tokens that end generation, if `eos` is not the only one."""
    prefix: int | None = None
    """A token that starts each of a translator's texts, as BART's <s> does. In a target it follows
    `bos` and is generated like text, so it is not one of `control`. Decoding leaves it out."""

    @property
    def ends(self) -> tuple[int, ...]:
        """The tokens that end generation."""
        return self.stop or (self.eos,)

    @property
    def control(self) -> frozenset[int]:
        """The ids of all special tokens."""
        ids = (self.pad, self.bos, self.eos, self.unk, self.mask)
        return frozenset(each for each in ids if each is not None)

    @property
    def hidden(self) -> int:
        """The id of the mask token. If there is none, the padding id is used in its place."""
        return self.pad if self.mask is None else self.mask


class Unknown(int):
    """The unknown token's id, with the `text` of the out-of-vocabulary word that it replaces."""

    text: str

    def of(self, text: str) -> "Unknown":
        self.text = text
        return self
