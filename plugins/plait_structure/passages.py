"""A question beside each window of its context."""

from collections.abc import Sequence
from dataclasses import dataclass

from plait import Run, notice
from plait.interfaces import Example
from plait_structure.reader import Reader, windows
from plait_structure.splitting import Span


@dataclass(frozen=True)
class Passage:
    """One input of the model. Its context's tokens start at `offset`, and came from `spans`."""

    example: Example
    offset: int
    spans: Sequence[Span]

    def tokens_of(self, start: int, end: int) -> list[int] | None:
        """The places of the first and last token of a slice of the context, if it is all here."""
        inside = [n for n, (a, b) in enumerate(self.spans, self.offset) if a < end and start < b]
        if not inside or start < self.spans[0][0] or end > self.spans[-1][1]:
            return None
        return [inside[0], inside[-1]]


class PassageReader(Reader):
    def __init__(self, run: Run, length: int, overlap: int) -> None:
        super().__init__(run)
        self.longest, self.overlap = self.room(2, length), overlap

    def passages(self, questions: Sequence[str], contexts: Sequence[str]) -> list[list[Passage]]:
        """For each question, windows that cover its context. An empty context has one."""
        distinct = list(dict.fromkeys(contexts))
        tokens = zip(self.tokenizer.encode(distinct), self.tokenizer.spans(distinct), strict=True)
        known = dict(zip(distinct, tokens, strict=True))
        asked, most = self.tokenizer.encode([each.strip() for each in questions]), self.longest // 2
        if count := sum(len(ids) > most for ids in asked):
            notice(f"{count} question(s) pass {most} tokens, half a window, and are cut there.")
        return [
            self._cut(question[:most], *known[context])
            for question, context in zip(asked, contexts, strict=True)
        ]

    def _cut(self, question: list[int], context: list[int], spans: list[Span]) -> list[Passage]:
        closed = len(self.tokenizer.frame(question)[0])
        passages = []
        for window in windows(len(context), self.longest - len(question), self.overlap):
            ids, owners = self.tokenizer.frame(question, context[window.start : window.stop])
            offset = owners.index(1) if window else 0
            example = {
                self.side: ids,
                f"{self.side}.segments": [int(place >= closed) for place in range(len(ids))],
                "context": [int(owner == 1) for owner in owners],
            }
            passages.append(Passage(example, offset, spans[window.start : window.stop]))
        return passages
