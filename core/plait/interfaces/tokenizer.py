"""The interface of tokenizers."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from plait.errors import PlaitError
from plait.interfaces.chat import ChatTemplate, Message
from plait.interfaces.vocabulary import Vocabulary
from plait.registry.part import Part


class Tokenizer(Part, kind="tokenizer"):
    """Converts text to token ids and back. Call `fit` or `load` first.

    Encoding adds no control (special) token, and text that looks like one is treated as text.

    Attributes:
        backward: True if `encode` returns tokens in reverse order, and `decode` expects that.
        truncation_side: the side from which a task truncates a text that is too long.
        chat_template: a pretrained tokenizer's template for conversations, or None.
    """

    backward = False
    truncation_side: Literal["right", "left"] = "right"
    chat_template: ChatTemplate | None = None

    @abstractmethod
    def fit(self, texts: Iterable[str]) -> None:
        """Learn the vocabulary. The same texts must always give the same vocabulary."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write everything that `load` needs into an existing, empty folder."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Read what `save` wrote, and nothing else."""

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's ids. The id of an out-of-vocabulary word may be an `Unknown`."""

    @abstractmethod
    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]: ...

    @abstractmethod
    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Return each token as readable text."""

    def groups(self) -> list[int] | None:
        """Return each token's kind of feature, numbered from 0, if there are several kinds."""
        return None

    def words(self) -> dict[str, int]:
        """Map each non-special token's decoded text to its id. Of duplicates, the first wins."""
        ids = sorted(set(range(self.vocabulary.size)) - self.vocabulary.control)
        found: dict[str, int] = {}
        for id_ in ids:
            found.setdefault(self.decode([[id_]])[0], id_)
        found.pop("", None)
        return found

    def spans(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """Return each token's character offsets (start, end) in the original text.

        A span does not start with a space, unless the token contains nothing else.
        """
        raise PlaitError(f"the tokenizer {self.name} does not provide character offsets.")

    def frame(
        self, first: Sequence[int], second: Sequence[int] | None = None
    ) -> tuple[list[int], list[int | None]]:
        """Add the special tokens that an encoder expects around one text or a pair.

        Return the ids, and for each id the text that it belongs to: 0, 1, or None for a control
        token.
        """
        bos, eos = self.vocabulary.bos, self.vocabulary.eos
        ids, sequence_ids = [bos, *first, eos], [None, *[0] * len(first), None]
        if second is None:
            return ids, sequence_ids
        return [*ids, *second, eos], [*sequence_ids, *[1] * len(second), None]

    def encode_chat(
        self,
        messages: Sequence[Message],
        template: str = "default",
        *,
        generation_prompt: bool = True,
    ) -> list[int]:
        """Return the whole prompt for the assistant's next turn, by the chat template of that name.

        Only the template writes special tokens. One that is typed in a message is treated as text.
        Without `generation_prompt`, the ids end with the last message, as for training.
        """
        raise PlaitError(f"the tokenizer {self.name} has no chat template.")

    def decode_answer(self, ids: Sequence[int]) -> str:
        """Return the text of an assistant's turn, without any special token."""
        return self.decode([ids])[0]

    def adopt(self, tokens: Sequence[str]) -> None:
        """Use these tokens, in order after the special tokens, instead of learning a vocabulary."""
        raise PlaitError(f"the tokenizer {self.name} cannot be given a vocabulary. Use `word`.")

    def grow(self, texts: Iterable[str], most: int) -> None:
        """Learn up to `most` additional tokens. Existing tokens keep their ids."""
        raise PlaitError(
            f"the vocabulary of the tokenizer {self.name} cannot grow. Use `init.vocabulary: own`."
        )
