"""How lines become the sequences that a decoder reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from plait.interfaces import Vocabulary


@dataclass(frozen=True)
class Reading:
    vocabulary: Vocabulary
    running: bool
    """Whether a line goes on from the last."""
    length: int
    stride: int
    carries: bool
    """Whether the decoder's state goes on from piece to piece. If not, windows overlap."""

    @property
    def start(self) -> int:
        """What comes before a line. In running text, that is the end of another."""
        return self.vocabulary.eos if self.running else self.vocabulary.bos

    def passages(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[list[int]]:
        """Sequences whose first token is context, and whose others are all to be predicted."""
        ended = [[*line, self.vocabulary.eos] for line in lines]
        if self.running and not apart:
            ended = [[token for line in ended for token in line]]
        return [[self.start, *tokens] for tokens in ended]

    def windows(self, predictions: int) -> Iterator[tuple[int, int, int]]:
        """(start, first, end): a window reads from start, and answers for first up to end."""
        end = min(self.length, predictions)
        yield 0, 0, end
        while end < predictions:
            first, end = end, min(end + self.stride, predictions)
            yield end - self.length, first, end
