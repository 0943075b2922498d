"""Writes an n-gram model as an ARPA file."""

from collections import Counter
from pathlib import Path

import torch

from plait import PlaitError, Run, notice
from plait.interfaces import Exporter, Tokenizer
from plait_ngram.arpa import BOS, DATA, END, EOS, UNK, heading
from plait_ngram.entries import LINES_AT_ONCE, Entries, spell
from plait_ngram.model import Ngram
from plait_ngram.table import ROOT, Table


class ArpaExporter(Exporter, name="arpa"):
    """An n-gram model as an ARPA file, which KenLM, SRILM and speech recognisers read."""

    def write(self, run: Run, path: Path) -> None:
        import pyarrow as pa

        model = run.model.predictor
        if not isinstance(model, Ngram):
            raise PlaitError("an ARPA file holds n-grams, and this run's model is no `ngram`.")
        if run.recipe.options.combine:
            raise PlaitError("an ARPA file holds one model. Export a run that has no `combine`.")
        table, tokenizer = model.fitted(), run.tokenizers["target"]
        spellings = _spellings(tokenizer, table)
        orders = [torch.arange(rows.start, rows.stop) for rows in table.orders()]
        orders[0] = torch.tensor(list(spellings)) + ROOT + 1
        names = pa.array([spellings.get(word) for word in range(table.radix)])

        with path.open("w", encoding="utf-8", newline="\n") as file:
            file.write(f"{DATA}\n")
            file.writelines(f"ngram {n}={len(rows)}\n" for n, rows in enumerate(orders, 1))
            for n, rows in enumerate(orders, 1):
                file.write(f"\n{heading(n)}\n")
                for some in rows.to(run.device).split(LINES_AT_ONCE):
                    logs = table.log_probabilities[some], table.log_backoffs[some]
                    entries = Entries(*(x.cpu().numpy() for x in (table.words(some, n), *logs)))
                    file.write(spell(entries, names, backoffs=n < len(orders)))
            file.write(f"\n{END}\n")
        if dict(tokenizer.options).get("split") != "whitespace":
            notice(
                f"The file's words are the pieces of this run's `{tokenizer.name}` tokenizer. "
                "Whatever reads it needs text in those pieces, with spaces between them."
            )


def _spellings(tokenizer: Tokenizer, table: Table) -> dict[int, str]:
    """The words to list, by id."""
    ids = table.predicted.nonzero()[:, 0].tolist()
    spellings = {table.start: BOS} | dict(zip(ids, tokenizer.pieces(ids), strict=True))
    spellings[tokenizer.vocabulary.eos] = EOS
    if tokenizer.vocabulary.unk is not None:
        spellings[tokenizer.vocabulary.unk] = UNK
    for word, times in Counter(spellings.values()).items():
        if times > 1 or word.encode().split() != [word.encode()]:
            mend = f"Set `tokenizer.unknown: {UNK}`" if word == UNK else "Take it out of the text"
            raise PlaitError(
                f"an ARPA file cannot hold the token {word!r}, which it would take for "
                f"{'another' if times > 1 else 'a separator'}. {mend}, and train again."
            )
    return spellings
