"""Opens an ARPA file as a run."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plait import PlaitError, Run, notice
from plait.data import read_lines, uncompressed_name
from plait.interfaces import Importer
from plait_ngram.arpa import BOS, DATA, EOS, MEND, UNK, Reader, Section
from plait_ngram.entries import LN_10
from plait_ngram.model import Ngram
from plait_ngram.table import MISSING, ROOT, Table

MOST_COMMENT_LINES = 100
UNLISTED = -100
"""The log10 probability of an unknown word where a file gives none. It is KenLM's choice."""


class ArpaImporter(Importer, name="arpa"):
    """An n-gram model in the ARPA format, as KenLM and SRILM write it."""

    @classmethod
    def accepts(cls, source: str) -> bool:
        if not Path(source).is_file():
            return False
        if uncompressed_name(source).lower().endswith(".arpa"):
            return True  # so that a broken one is told what is wrong with it
        try:
            return DATA in map(str.strip, islice(read_lines(source), MOST_COMMENT_LINES))
        except PlaitError:
            return False

    def recipe(self) -> dict[str, Any]:
        return {
            "task": "language_model",
            "tokenizer": {"type": "word", "split": "whitespace", "unknown": UNK},
            "model": {"predictor": {"type": "ngram", "order": len(Reader(self.source).sizes)}},
            "objectives": [],
            "train": "count",
        }

    def prepare(self, run: Run) -> None:
        reader = Reader(self.source)
        self._sections = list(reader.sections())
        self._words = list(reader.words)
        if UNK not in self._words and UNK.upper() in self._words:  # as CMU's toolkit spells it
            self._words[self._words.index(UNK.upper())] = UNK
        if lacking := [word for word in (BOS, EOS) if word not in self._words]:
            raise PlaitError(
                f"the 1-grams lack {lacking[0]}, so no sentence can be scored. Add it.",
                file=self.source,
                line=min(self._sections[0].lines, default=None),
            )
        if UNK not in self._words:
            notice(
                f"{self.source} has no {UNK}, so unknown words get the probability 1e{UNLISTED}."
            )
        self._ordinary = [word for word in self._words if word not in (BOS, EOS, UNK)]
        run.tokenizers["target"].adopt(self._ordinary)

    def weights(self, run: Run) -> Mapping[str, Tensor]:
        model = run.model.predictor
        assert isinstance(model, Ngram)
        table, vocabulary = model.table, model.vocabulary
        first = vocabulary.size - len(self._ordinary)
        known = {word: id_ for id_, word in enumerate(self._ordinary, first)}
        controls = {BOS: table.start, EOS: vocabulary.eos, UNK: vocabulary.unk}
        ids = torch.tensor([controls.get(word, known.get(word)) for word in self._words])

        table.reset()
        every_word = table.key(torch.tensor(ROOT), torch.arange(table.radix))
        table.extend(every_word, torch.full([table.radix], UNLISTED * LN_10))
        while self._sections:
            section = self._sections.pop(0)
            self._add(table, section, ids[torch.from_numpy(section.entries.words)])
        table.log_probabilities[ROOT + 1 :][: table.radix][~table.predicted] = -torch.inf
        model.to(run.device)
        return run.model.state_dict()

    def _add(self, table: Table, section: Section, grams: Tensor) -> None:
        # Some tools list n-grams such as `<s> <s>` and `</s> <s>`, which no sentence holds.
        chosen = (grams[:, 1:] != table.start).all(1).nonzero()[:, 0]
        contexts = torch.full([len(chosen)], ROOT)
        for words in grams[chosen, :-1].T:
            contexts = table.find(contexts, words)
        self._refuse(section, chosen[contexts == MISSING], "has a context that is not listed")
        keys, by_key = table.key(contexts, grams[chosen, -1]).sort(stable=True)
        chosen = chosen[by_key]
        self._refuse(section, chosen[1:][keys.diff() == 0], "is listed twice")

        if grams.size(1) > 1:
            table.extend(keys, torch.zeros(len(keys)))
        rows = torch.searchsorted(table.keys, keys)
        table.log_probabilities[rows] = torch.from_numpy(section.entries.log_probabilities)[chosen]
        table.log_backoffs[rows] = torch.from_numpy(section.entries.log_backoffs)[chosen]

    def _refuse(self, section: Section, faulty: Tensor, problem: str) -> None:
        if len(faulty):
            first = int(faulty.min())
            gram = " ".join(self._words[word] for word in section.entries.words[first])
            raise PlaitError(
                f"`{gram}` {problem}. {MEND}",
                file=self.source,
                line=int(section.lines[first]),
            )
