"""The labels that a model chooses among.
What the tasks that answer for each word share.
"""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pydantic import field_validator

from plait import PlaitError, notice
from plait.errors import suggest
from plait.interfaces import Options, Row, RunContext, Task, option
from plait_structure.encoding import Subword, Word, WordReader, require_forward
from plait_structure.splitting import Rule, Span, find_words, unpack

SHOWN = 8


def learn_labels(seen: Counter[str], options: Options, given: list[str] | None = None) -> list[str]:
    """The labels of the training data in sorted order, or else `given`, which must hold them."""
    if given is not None:
        if missing := [label for label in seen if label not in given]:
            raise options.refuse(
                "labels",
                f"the training data also has {listed(missing)}. {suggest(missing[0], given)} "
                "Mend the data, or add to the list.",
            )
        return list(given)
    spellings = defaultdict(list)
    for label in sorted(seen):
        spellings[label.casefold()].append(f"{label!r} ({seen[label]:,})")
    for alike in spellings.values():
        if len(alike) > 1:
            notice(
                f"The labels {' and '.join(alike)} differ only in case, and are learned apart. "
                "If they are one, spell them alike."
            )
    return sorted(seen)


def note_unseen(gold: Iterable[str], labels: Collection[str]) -> None:
    if unseen := Counter(label for label in gold if label not in labels):
        notice(
            f"{unseen.total():,} word(s) have a label that the model does not know, so it cannot "
            f"get them right: {listed(unseen)}."
        )


def listed(labels: Collection[str]) -> str:
    more = f" and {len(labels) - SHOWN:,} more" if len(labels) > SHOWN else ""
    return ", ".join(map(repr, sorted(labels)[:SHOWN])) + more


UNLEARNED = ["?", "??"]
"""Stands for the labels while a recipe is only being checked."""
CHARACTERS_PER_WORD = 20
"""Times `max_words`, the limit on characters. A few endless words make many tokens too."""


class ByWord(Task):
    inputs = ("words",)
    fixed: ClassVar[tuple[str, ...]] = ("labels", "subword")

    class Options(Task.Options):
        labels: list[str] | None = option(
            None, "The labels, in order. Those of the training data if not set.", min_length=2
        )
        subword: Subword | None = option(
            None,
            "The token that stands for a word: first, last, or both, averaged. If not set, the "
            "first in an encoder and the last in a decoder.",
        )
        split: Rule = option(
            "punctuation",
            "How `predict` finds words: at spaces and around every mark (punctuation), as English "
            "treebanks do (english), or at spaces alone (whitespace).",
            neutral=True,
        )

        max_words: int = option(20_000, "Refuse a text with more words.", ge=1, neutral=True)

        @field_validator("labels")
        @classmethod
        def _distinct(cls, labels: list[str] | None) -> list[str] | None:
            for label in labels or ():
                if labels and labels.count(label) > 1:
                    raise ValueError(f"{label!r} is listed twice. Keep one.")
            return labels

    options: Options

    @property
    def labels(self) -> list[str]:
        return self.options.labels or self.learned.get("labels") or UNLEARNED

    def check(self, run: RunContext) -> None:
        require_forward(run)

    def check_row(self, row: Row) -> None:
        self._check_characters(row["words"])
        self._check_words(len(self.words(row)))

    def check_input(self, text: str) -> None:
        self._find_words(text)

    def words(self, row: Row) -> list[str]:
        return unpack(row["words"])

    def reader(self, run: RunContext) -> WordReader:
        return WordReader(run, self.options.subword)

    def line(self, row: Row) -> str:
        return " ".join(self.words(row))

    def texts(self, row: Row) -> dict[str, str]:
        return {"source": self.line(row)}

    def size(self, lengths: Mapping[str, Any]) -> Any:
        return lengths["source" if "source" in lengths else "target"]

    @abstractmethod
    def annotate(self, run: RunContext, sentences: Sequence[Sequence[str]]) -> list[list[Word]]:
        """The answer for each word of sentences that are already split."""

    @abstractmethod
    def present(self, text: str, words: list[Word]) -> dict[str, Any]:
        """The `output` for a text whose words are annotated, and any other findings."""

    def predict(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        spans = [self._find_words(text) for text in inputs]
        sentences = [[text[a:b] for a, b in own] for text, own in zip(inputs, spans, strict=True)]
        records = []
        for text, own, answers in zip(inputs, spans, self.annotate(run, sentences), strict=True):
            words = [
                {"text": text[start:end], "start": start, "end": end, **answer}
                for (start, end), answer in zip(own, answers, strict=True)
            ]
            records.append({"input": text, **self.present(text, words), "words": words})
        return records

    def _find_words(self, text: str) -> list[Span]:
        self._check_characters(text)
        words = find_words(text, self.options.split)
        self._check_words(len(words))
        return words

    def _check_characters(self, text: str) -> None:
        self._check_limit(len(text), CHARACTERS_PER_WORD * self.options.max_words, "characters")

    def _check_words(self, count: int) -> None:
        self._check_limit(count, self.options.max_words, "words")

    def _check_limit(self, count: int, limit: int, unit: str) -> None:
        if count > limit:
            raise PlaitError(
                f"a sentence has {count:,} {unit}, over the limit of {limit:,} for the task "
                f"{self.name}. Split the text into sentences, or raise `task.max_words`."
            )
