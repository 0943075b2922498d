"""The columns of the CoNLL shared tasks."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile, groupby

from plait.interfaces import Row, option
from plait_structure.cells import pack
from plait_structure.formats.annotated import Annotated, Line

COMMENT = re.compile(
    r"# (?:\w[\w. -]* = |\w+=\S|\w+: |id \S*\d|newdoc\b|newpar\b)|#(?:begin|end) document\b"
)
"""Comments that are known by their form. Others are known by their columns."""
NEW_DOCUMENT = re.compile(r"# newdoc\b|#begin document\b")


class Conll(Annotated, name="conll"):
    """A word a line with its tags in columns, and a blank line after each sentence.

    A line that holds a tab is split on tabs, and any other on spaces.
    """

    holds = ("words", "tags")

    class Options(Annotated.Options):
        words: int | None = option(None, "The words' column, from 1. The first if not set.", ge=1)
        tags: int | None = option(None, "The tags' column, from 1. The last if not set.", ge=1)
        classes: list[str] | None = option(
            None, "The names of the tags 0, 1, 2 and so on, in that order.", min_length=2
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if options.tags == (options.words or 1):
            raise options.refuse("tags", "this is the column of the words. Name another.")

    def read(self) -> Iterator[Row]:
        width, columns = 0, {}
        for document, lines in self._sentences():
            table = [_cells(line) for _, line in lines]
            if not width:
                width, columns = len(table[0]), self._columns(table[0], lines[0][0])
            for (number, line), cells in zip(lines, table, strict=True):
                if len(cells) != width:
                    raise self.fault(
                        f"{line!r:.60} has {len(cells)} column(s), and the first word's line has "
                        f"{width}. Give every word the same columns; if a word holds a space, put "
                        "tabs between them.",
                        number,
                    )
            if not self.options.words and width > 2 and _is_numbered(table):
                raise self.fault(
                    "the first column numbers the words. Use `type: conllu`, or set `words` and "
                    "`tags` to their columns' numbers.",
                    lines[0][0],
                )
            row = {field: [cells[column] for cells in table] for field, column in columns.items()}
            if self.options.classes:
                row["tags"] = [*map(self._name, row["tags"], (number for number, _ in lines))]
            self.place = self.options.path, lines[0][0]
            packed = {field: pack(own) for field, own in row.items()} | {"document": str(document)}
            yield {field: packed[field] for field in self.fields}

    def _name(self, tag: str, line: int) -> str:
        classes = self.options.classes or []
        if tag in classes:
            return tag
        if not re.fullmatch(r"\d{1,9}", tag) or int(tag) >= len(classes):
            raise self.fault(
                f"has the tag {tag!r:.60}, but `classes` names the numbers from 0 to "
                f"{len(classes) - 1}. Correct one or the other.",
                line,
            )
        return classes[int(tag)]

    def _sentences(self) -> Iterator[tuple[int, list[Line]]]:
        """Yield each sentence's lines, after the number of its document."""
        document, starts = 0, ("#", "-DOCSTART-")
        lines_of_words = (line for block in self.blocks() for _, line in block)
        typical = next((_cells(line) for line in lines_of_words if not line.startswith(starts)), [])
        for block in self.blocks():
            document += any(NEW_DOCUMENT.match(line) for _, line in block)
            last_cells = {_cells(line)[-1] for _, line in block if not line.startswith("#")}
            lines = dropwhile(partial(self._is_comment, typical, last_cells), block)
            for parts, group in groupby(lines, lambda line: "-DOCSTART-" in line[1].split()[:2]):
                if parts:
                    document += 1
                else:
                    yield document, list(group)

    def _is_comment(self, typical: list[str], last_cells: set[str], line: Line) -> bool:
        """Whether a line above a sentence is a comment, and not the word # or a hashtag.

        `typical` is a word's line, and `last_cells` are those that end this sentence's lines.
        """
        if not line[1].startswith("#"):
            return False
        cells = _cells(line[1])
        if COMMENT.match(line[1]):
            return True
        if not typical or cells[0].split()[:1] != ["#"]:
            return False
        if (self.options.words or 1) > 1 and typical[0].isdecimal():
            return True  # it stands where the words' numbers do, as in GermEval
        return len(cells) != len(typical) and cells[-1] not in last_cells

    def _columns(self, cells: list[str], line: int) -> dict[str, int]:
        words, tags = self.options.words or 1, self.options.tags or len(cells)
        if max(words, tags) > len(cells) or words == tags:
            raise self.fault(
                f"has {len(cells)} column(s), with the words expected in number {words} and the "
                f"tags in {self.options.tags or 'a later one'}. Put tabs or spaces between a word "
                "and its tag, or set `words` and `tags`.",
                line,
            )
        return {"words": words - 1, "tags": tags - 1}


def _cells(line: str) -> list[str]:
    """Empty cells are mere alignment, but some corpora tag a space as a word."""
    cells = line.rstrip().split("\t" if "\t" in line.rstrip() else " ")
    return [text for n, cell in enumerate(cells) if (text := cell.strip(" ")) or (cell and not n)]


def _is_numbered(table: list[list[str]]) -> bool:
    """A short count may be text, unless it stands in ten columns, as in CoNLL-U."""
    firsts = [cells[0] for cells in table if not re.fullmatch(r"\d+[-.]\d+", cells[0])]
    least = 1 if len(table[0]) == 10 else 6
    return len(firsts) >= least and any(
        firsts == [str(n + start) for n in range(len(firsts))] for start in (0, 1)
    )
