"""Turns conversations into token ids, and marks the tokens that the assistant writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from plait.interfaces import Message, Tokenizer

ASSISTANT = "assistant"


@dataclass
class Transcript:
    """Token ids, and for each a 1 if it belongs to an answer and otherwise a 0."""

    ids: list[int] = field(default_factory=list)
    scored: list[int] = field(default_factory=list)

    def extend(self, ids: Sequence[int], *, scored: bool) -> None:
        self.ids += ids
        self.scored += [int(scored)] * len(ids)


class Dialogue:
    """The plain way to write a conversation, for a tokenizer that has no chat template.

    The assistant's turns end with the end token, and all others with `separator`. A tokenizer that
    would discard the separator, as one of words does a line break, gets the end token for it.
    """

    def __init__(self, tokenizer: Tokenizer, separator: str, *, begins: bool) -> None:
        self.tokenizer, self.separator, self.begins = tokenizer, separator, begins
        self.eos = tokenizer.vocabulary.eos

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Return the ids from which the assistant's next turn is generated."""
        ids = [self.tokenizer.vocabulary.bos] * self.begins
        for message in messages:
            if message["role"] == ASSISTANT:
                ids += self.plain_answer(message, self.eos)
            else:
                text = message.get("content", "")
                bare, separated = self.tokenizer.encode([text, text + self.separator])
                ids += [*bare, self.eos] if self.separator and bare == separated else separated
        return ids

    def answer(self, messages: Sequence[Message], prompt: list[int]) -> list[int]:
        """Return the ids of the last message, which follow `prompt`, and a token that ends it."""
        return self.plain_answer(messages[-1], self.eos)

    def loses(self, key: str, messages: Sequence[Message]) -> bool:
        """Return whether a message has a value under `key` that no template mentions."""
        if not any(message.get(key) for message in messages):
            return False
        template = self.tokenizer.chat_template
        return template is None or key not in str(template.source)

    def plain_answer(self, message: Message, end: int) -> list[int]:
        return [*self.tokenizer.encode([message.get("content", "")])[0], end]

    def transcripts(self, messages: Sequence[Message]) -> Iterator[Transcript]:
        """Yield sequences in which each answer follows exactly the prompt that would predict it.

        That is one sequence, unless a template writes a turn differently once others follow it. A
        message with a `weight` of 0, as in OpenAI's files, is context only.
        """
        current = Transcript()
        for number, message in enumerate(messages):
            if not number or message["role"] != ASSISTANT or message.get("weight") in (0, "0"):
                continue
            prompt = self.prompt(messages[:number])
            if prompt[: len(current.ids)] != current.ids:
                yield current
                current = Transcript()
            current.extend(prompt[len(current.ids) :], scored=False)
            current.extend(self.answer(messages[: number + 1], prompt), scored=True)
        if current.ids:
            yield current


class TemplateDialogue(Dialogue):
    """A conversation as the tokenizer's chat template of the given name writes it."""

    def __init__(self, tokenizer: Tokenizer, template: str) -> None:
        super().__init__(tokenizer, "", begins=False)
        self.template = template

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        return self.tokenizer.encode_chat(messages, self.template)

    def answer(self, messages: Sequence[Message], prompt: list[int]) -> list[int]:
        whole = self.tokenizer.encode_chat(messages, self.template, generation_prompt=False)
        shared = next(
            (n for n, (a, b) in enumerate(zip(prompt, whole, strict=False)) if a != b), len(prompt)
        )
        ends = [n for n in range(shared, len(whole)) if whole[n] in self.tokenizer.vocabulary.ends]
        if ends and shared == len(prompt):
            return whole[shared : ends[0] + 1]
        # The answer's first token has merged with the prompt's last, or the template writes a
        # finished turn in another way, or it ends one with a token at which no search would stop.
        return self.plain_answer(messages[-1], whole[ends[-1]] if ends else self.eos)
