"""Finds the columns of pairs, triplets or classes in a user's data, and the pairs that match."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from plait import PlaitError, notice
from plait.errors import suggest
from plait.interfaces import Preview
from plait_classify.classes import normalize_label, quoted

NAMES = {
    "text": """anchor query question text1 texta sentence1 sentencea sent1 sent0 question1 premise
        text sentence utterance instruction prompt input source title""",
    "pair": """positive positives pos positivepassage positivepassages pair passage document doc
        context answer text2 textb sentence2 sentenceb sent2 sent1 question2 hypothesis paraphrase
        response output target text content body abstract title""",
    "negative": "negative negatives neg hardnegative hardneg negativepassage negativepassages",
    "label": """label labels score similarity similarityscore relevance relatedness
        relatednessscore isduplicate duplicate match goldlabel entailmentjudgment""",
}
"""The usual names of each field's column, the likeliest first, without case or punctuation."""
CLASS_NAMES = "label labels class category intent topic target tag sentiment labeltext"
MAX_NEGATIVES = 8
WITHOUT_COLUMNS = [
    {"text": "text", "label": "label"},
    {"text": "question", "pair": "context"},
    {"text": "source", "pair": "target"},
    {"text": "text", "pair": "pair"},
]
"""The layouts to try on a format whose fields are fixed."""

Layout = dict[str, Any]


def negative_field(number: int) -> str:
    """Return the name of a row's first, second or later negative, counting from 1."""
    return "negative" if number == 1 else f"negative_{number}"


NEGATIVES = [negative_field(number + 1) for number in range(MAX_NEGATIVES)]


def find_layouts(preview: Preview) -> list[Layout]:
    """Return the columns of `text` and either `pair` or `label`, with any others that there are."""
    if not preview.rows:
        return WITHOUT_COLUMNS
    layout = _assigned(preview)
    header = _header(preview, layout)
    if header is not None:
        layout = _by_name(preview.rows[header], preview.rows[header + 1 :], layout)
    elif not any(layout.values()):
        layout = _by_position(preview, layout)
    layout = {field: column for field, column in layout.items() if column is not None}
    if "text" not in layout or not layout.keys() & {"pair", "label"}:
        raise PlaitError(
            f"its first row is {quoted(preview.rows[header or 0])}, which does not show which "
            "texts belong together. Set the columns: `text` and `pair` (and any `negative`) for "
            "pairs, or `text` and `label` for classes, as in `text: NAME`."
        )
    if header is not None:
        _report(layout, preview, preview.rows[header])
    return [layout]


def _assigned(preview: Preview) -> Layout:
    """Return the columns that the recipe sets, under a field's own name or a usual one."""
    known = {name: field for field in reversed(NAMES) for name in NAMES[field].split()}
    layout: Layout = {}
    for name, column in preview.assigned.items():
        field = name if name in NEGATIVES else known.get(_plain(name))
        if field is None:
            fields = [*NAMES, NEGATIVES[1]]
            raise PlaitError(f"`{name}` is not an option or a field. {suggest(name, fields)}")
        if field in layout:
            if "pair" in layout or field != "text":
                raise PlaitError(f"`{name}` sets the column of the `{field}` again. Remove one.")
            field = "pair"  # as in {query: q, text: body}
        layout[field] = None if column is False else column
    return layout


def _header(preview: Preview, assigned: Layout) -> int | None:
    """Return the index of the row that names the columns. A title may come before it."""
    if preview.has_header is False:
        return None
    known = {*" ".join([*NAMES.values(), CLASS_NAMES]).split()}
    known |= {_plain(column) for column in _columns(assigned) if isinstance(column, str)}
    for number, row in enumerate(preview.rows[:20]):
        if len(known & set(map(_plain, row))) >= 2:
            return number
    return 0 if preview.has_header or _plain(preview.rows[0][0]) in known else None


def _by_name(header: list[str], rows: list[list[str]], assigned: Layout) -> Layout:
    layout = dict(assigned)
    values = {name: [row[n] for row in rows if len(row) > n] for n, name in enumerate(header)}

    def unread() -> list[str]:
        return _unread(layout, header)

    def fill(field: str, names: Iterable[str], fits: Callable[[str], bool] = bool) -> None:
        free = [column for column in unread() if fits(column)]
        found = (column for name in names for column in free if _plain(column) == name)
        if field not in layout and (column := next(found, None)):
            layout[field] = column

    def is_text(column: str) -> bool:
        return not all(map(_is_number, filter(None, values[column])))

    def is_pair(column: str) -> bool:
        """Some names, such as a title's, make a pair only where nothing else says what matches."""
        if _plain(column) in ("target", "output", "answer") and _are_labels(values[column]):
            return False
        is_part = {_plain(column), _plain(str(layout.get("text")))} & {"title", "source"}
        has_class = "label" in layout or {*map(_plain, unread())} & {*CLASS_NAMES.split()} - {
            "target"
        }
        return is_text(column) and not (is_part and has_class and _plain(column) != "target")

    fill("text", NAMES["text"].split(), is_text)
    fill("pair", NAMES["pair"].split(), is_pair)
    if layout.get("pair") is None:
        fill("label", CLASS_NAMES.split())
        if "label" not in layout and len(rest := unread()) == 1 and _are_labels(values[rest[0]]):
            layout["label"] = rest[0]
        return layout
    fill("label", NAMES["label"].split())
    stems = NAMES["negative"].split()
    for field in NEGATIVES:
        numbered = (f"{stem}{n}" for n in ("", *range(MAX_NEGATIVES + 1)) for stem in stems)
        if layout.get("negative", "") is not None:
            fill(field, numbered, is_text)
    return layout


def _by_position(preview: Preview, assigned: Layout) -> Layout:
    """Read a table without a header: its texts in order, and its first or last column's labels."""
    columns = dict(enumerate(zip(*preview.rows, strict=False), 1))
    ends = [number for number in (len(columns), 1) if _are_labels(columns[number])]
    if preview.has_classes and not ends:
        ends = [len(columns)]
    texts = [number for number in columns if number not in ends[:1]]
    layout = dict(zip(["text", "pair", *NEGATIVES], texts, strict=False))
    return layout | dict(zip(["label"], ends, strict=False)) | assigned


def _report(layout: Layout, preview: Preview, header: list[str]) -> None:
    """Say what was found, unless the names leave no doubt."""
    unread = _unread(layout, header)
    found = [f for f, column in layout.items() if column not in (f, *preview.assigned.values())]
    if found or (unread and "pair" in layout and "label" not in {*layout, *preview.assigned}):
        read = ", ".join(f"{column!r} as the {field}" for field, column in layout.items())
        rest = f" Not read: {quoted(unread)}." if unread else ""
        if unread and "pair" in layout and "label" not in layout:
            rest += " Every pair counts as a match; if a column says otherwise, set it as `label`."
        notice(f"Reading the column {read}.{rest}")


def _columns(layout: Layout) -> list[Any]:
    return [x for each in layout.values() for x in (each if isinstance(each, list) else [each])]


def _unread(layout: Layout, header: list[str]) -> list[str]:
    read = {each.casefold() if isinstance(each, str) else each for each in _columns(layout)}
    return [name for n, name in enumerate(header, 1) if name and not {n, name.casefold()} & read]


def _plain(name: str) -> str:
    """Fold `Sentence_A` to `sentencea`, and the path to a list's first text to the list's name."""
    return re.sub(r"[\W_]", "", re.sub(r"\.0(\.text)?$", "", name.casefold()))


def _is_number(value: str) -> bool:
    try:
        return math.isfinite(float(value))
    except ValueError:
        return False


def _are_labels(values: Sequence[str]) -> bool:
    """Return whether a column holds numbers, or short values that mostly repeat."""
    filled = [*filter(None, values)]
    short = all(len(each) <= 60 and len(each.split()) <= 4 for each in filled)
    return all(map(_is_number, filled)) or (short and 2 * len(set(filled)) <= len(filled))


MATCHING = "true yes y entailment entailed paraphrase duplicate match relevant similar positive"
OTHER = """false no n contradiction neutral not_entailment not_paraphrase not_duplicate mismatch
    irrelevant dissimilar negative"""
MATCHING_RANGE = 0.25
"""By default, a pair matches if its score is in this top share of the scores' range."""


def matching_rule(labels: Collection[str], chosen: float | list[str] | None) -> float | list[str]:
    """Return the lowest score or the labels of the pairs that match, given all their `labels`."""
    values = set(map(normalize_label, labels)) - {""}
    numeric = all(map(_is_number, values))
    if isinstance(chosen, list):
        return [*map(normalize_label, chosen)]
    if chosen is not None and not numeric:
        raise PlaitError(
            f"`task.positive` is a lowest score, but the pairs' labels are {quoted(sorted(values))}"
            ". List those that match: `positive: [NAME]`."
        )
    if chosen is not None:
        return chosen
    # In NLI corpora 0 is entailment, and in relevance judgements it is the worst.
    if numeric and values and values != {"0", "1", "2"}:
        low, high = min(map(float, values)), max(map(float, values))
        return high - MATCHING_RANGE * (high - low) if high > low or high > 0 else 1.0
    if values and values <= {*MATCHING.split(), *OTHER.split()}:
        return MATCHING.split()
    raise PlaitError(
        f"the pairs have the labels {quoted(sorted(values)) or 'all empty'}, and it is not clear "
        "which mean a match. List those in `task.positive`, as in `positive: [NAME]`. If every "
        "pair matches, set the split's `label` to false."
    )


def is_match(label: str, rule: float | list[str]) -> bool:
    if isinstance(rule, list):
        return normalize_label(label) in rule
    if not _is_number(label):
        raise PlaitError(f"the label {label!r:.60} is not a number, as the others are. Correct it.")
    return float(label) >= rule
