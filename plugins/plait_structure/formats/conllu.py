"""CoNLL-U, the format of Universal Dependencies."""

import re
from collections.abc import Iterator
from typing import Literal

from plait.interfaces import Row, option
from plait_structure.cells import pack
from plait_structure.formats.annotated import Annotated, Line

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
NO_WORD = re.compile(r"\d+[-.]\d+")
"""The id of a token that spans several words, or of an empty node."""


class Conllu(Annotated, name="conllu"):
    """Universal Dependencies' ten columns. Its syntactic words are read, and nothing else."""

    holds = ("words", "tags", "heads", "relations")

    class Options(Annotated.Options):
        tags: Literal["upos", "xpos", "feats", "deprel", "misc"] = option(
            "upos", "The column that holds the tags."
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if "tags" not in fields and options.tags != "upos":
            raise options.refuse("tags", "the task reads no tags. Remove this.")

    def read(self) -> Iterator[Row]:
        columns = dict(zip(self.holds, ("form", self.options.tags, "head", "deprel"), strict=True))
        document = 0
        for block in self.blocks():
            document += any(line.startswith("# newdoc") for _, line in block)
            if words := self._words(block):
                if "heads" in self.fields:
                    self._check_heads(words)
                self.place = self.options.path, next(iter(words))
                row = {f: pack(word[c] for word in words.values()) for f, c in columns.items()}
                row["document"] = str(document)
                yield {field: row[field] for field in self.fields}

    def _words(self, block: list[Line]) -> dict[int, dict[str, str]]:
        """Each word's cells, by the number of its line."""
        words: dict[int, dict[str, str]] = {}
        for number, line in block:
            if line.lstrip().startswith("#"):
                continue
            cells = [cell.strip(" ") for cell in line.split("\t")]
            if len(cells) < len(COLUMNS) or any(cells[len(COLUMNS) :]):
                raise self.fault(
                    f"has {len(cells)} column(s), and CoNLL-U has 10 with tabs between them. Mend "
                    "the line, or use `type: conll` for other columns.",
                    number,
                )
            if NO_WORD.fullmatch(cells[0]):
                continue
            if cells[0] != str(len(words) + 1):
                raise self.fault(
                    f"the id is {cells[0]!r}, where {len(words) + 1} is due. Number each "
                    "sentence's words from 1, and put a blank line between sentences.",
                    number,
                )
            words[number] = {name: cell or "_" for name, cell in zip(COLUMNS, cells, strict=False)}
        return words

    def _check_heads(self, words: dict[int, dict[str, str]]) -> None:
        ids = {str(id_) for id_ in range(len(words) + 1)}
        for number, word in words.items():
            if word["head"] not in ids or word["head"] == word["id"]:
                raise self.fault(
                    f"the head is {word['head']!r}. Give the id of another word of this sentence, "
                    "or 0 for its root.",
                    number,
                )
