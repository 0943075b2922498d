"""SQuAD's JSON."""

import json
import re
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, ValidationError

from plait import PlaitError, notice
from plait.data import read_lines
from plait.interfaces import File, Row, option
from plait_structure.answers import pack_answers
from plait_structure.formats.annotated import Annotated

LAYOUT = "SQuAD files hold `data` > `paragraphs` > `context` and `qas` > `question` and `answers`."
CONTEXT_KEY = re.compile(r'"context"\s*:')
RECORDS = "For records that each hold a question, use `type: jsonl`."


class Layout(BaseModel):
    # A constraint on length makes pydantic refuse half of a surrogate pair too.
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True, str_max_length=2**31)


class Given(Layout):
    text: str
    answer_start: int = 0


class Question(Layout):
    question: str
    answers: list[Given]


class Paragraph(Layout):
    context: str
    qas: list[Question]


Located = tuple[int, int, Paragraph]
"""A paragraph, after the line that its context stands on and the number of its article."""


class Article(Layout):
    paragraphs: list[Paragraph]


class Content(Layout):
    data: list[Article]


class Squad(Annotated, name="squad"):
    """Questions on paragraphs, in the JSON of SQuAD 1.1 and 2.0, XQuAD and MLQA."""

    holds = ("question", "context", "answers")

    class Options(Annotated.Options):
        exclude: File | None = option(None, "Another such file, whose paragraphs are left out.")

    options: Options

    def read(self) -> Iterator[Row]:
        paragraphs = self._paragraphs(self.options.path)
        if self.options.exclude:
            paragraphs = self._without(paragraphs, self._paragraphs(self.options.exclude))
        # A file that has one article does not mark any, so each context stands for a document.
        marked = len({article for _, article, _ in paragraphs}) > 1
        for number, (line, article, paragraph) in enumerate(paragraphs):
            self.place = self.options.path, line
            for each in paragraph.qas:
                answers = pack_answers((own.text, own.answer_start) for own in each.answers)
                row = {"question": each.question, "context": paragraph.context, "answers": answers}
                row["document"] = str(article if marked else number)
                yield {field: row[field] for field in self.fields}

    def _paragraphs(self, file: str) -> list[Located]:
        text = "\n".join(read_lines(file, self.options.encoding))
        try:
            content = Content.model_validate(json.loads(text, strict=False, parse_int=str))
        except json.JSONDecodeError as error:
            raise PlaitError(
                f"is not JSON ({error.msg}, column {error.colno}). Mend it; for one object a "
                "line, use `type: jsonl`.",
                file=file,
                line=error.lineno,
            ) from error
        except RecursionError as error:
            raise PlaitError(f"is nested too deeply. {LAYOUT}", file=file) from error
        except ValidationError as invalid:
            first = invalid.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the top level"
            cause = "Expected an object" if first["type"] == "model_type" else first["msg"]
            raise PlaitError(f"{place}: {cause}. {LAYOUT} {RECORDS}", file=file) from invalid
        paragraphs = [(n, each) for n, own in enumerate(content.data) for each in own.paragraphs]
        lines = (
            n for n, line in enumerate(text.split("\n"), 1) for _ in CONTEXT_KEY.finditer(line)
        )
        return [(next(lines, 1), article, paragraph) for article, paragraph in paragraphs]

    def _without(self, ours: list[Located], theirs: list[Located]) -> list[Located]:
        barred = {tuple(paragraph.context.split()) for *_, paragraph in theirs}
        kept = [each for each in ours if tuple(each[2].context.split()) not in barred]
        notice(f"`exclude` leaves out {len(ours) - len(kept):,} of {len(ours):,} paragraphs.")
        return kept
