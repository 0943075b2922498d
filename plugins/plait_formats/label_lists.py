"""Reads a text's labels from a list, a printed list, a mapping or a column for each label.

A row holds them as a JSON list of names. Labels that a separator joins are left to the task, which
sees all the records and can tell a separator from a comma in a name.
"""

import json
import re
from collections.abc import Mapping, Sequence

from plait_formats.annotations import MakeError, parse_literal

YES = frozenset(["1", "1.0", "true", "t", "yes", "y", "x", "✓", "✔", "√", "是"])
NO = frozenset(["", "0", "0.0", "false", "f", "no", "n", "-", "nan", "none", "null", "否"])
WITHHELD = frozenset(["-1", "-1.0", "?"])
UNLABELLED = "?"
"""What a multi-label task takes for a record that nobody has labelled."""
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
NUMBERS = re.compile(r"\d+(\.0*)?([\s,;|#/+，；、]+\d+(\.0*)?)+[\s,;|]*")
POSTGRES_ITEM = re.compile(r'"([^"]*)"|([^\s",:{}][^",:{}]*)')
POSTGRES_ARRAY = re.compile(r'\{(("[^"]*"|[^",:{}\']+)(,\s*+|(?=\})))*+\}')
"""An array as PostgreSQL exports it: `{billing,"credit card"}`."""
ADVICE = "To predict several labels for a text, set `task.multi_label: true`."


def to_cell(names: Sequence[str]) -> str:
    return json.dumps(list(dict.fromkeys(names)), ensure_ascii=False)


def from_value(
    value: object, classes: Sequence[str] | None, make_error: MakeError
) -> list[str] | None:
    """Return the labels in one column's value, or None if it is plain text."""
    if isinstance(value, str):
        text = value.strip()
        if classes and text in classes:
            return [text]
        if classes and NUMBERS.fullmatch(text):
            return re.findall(r"\d+(?:\.0*)?", text)
        if text == "set()":
            return []
        value = parse_literal(f"[{text[1:-1]}]" if _is_set(text) else text)
        if POSTGRES_ARRAY.fullmatch(text) and not _is_set(text):
            value = [quoted or bare for quoted, bare in POSTGRES_ITEM.findall(text[1:-1])]
        elif value is None and re.fullmatch(r"\[[^\[\]'\"]*\]", text):  # a list without quotes
            value = text[1:-1].split(",")
        elif value is None and re.match(r"\[u?['\"]", text):
            raise make_error(
                f"the labels look like a printed list that is truncated or corrupted: "
                f"{text!r:.60}. Save the whole list."
            )
    if isinstance(value, dict):
        return from_columns(value, None, make_error)
    if not isinstance(value, list):
        return None
    if any(isinstance(each, list | dict | bytes) for each in value):
        raise make_error(f"the labels are not a list of names or numbers: {value!r:.60}.")
    items = [_text(each) for each in value]
    if not _is_indicator_vector(items, classes, make_error):
        return [each for each in items if each]
    return [str(place) for place, each in enumerate(items) if each.casefold() in YES]


def _is_set(text: str) -> bool:
    return bool(re.fullmatch(r"\{('[^']*',?\s*|\d+,?\s*)+\}", text))


def _is_indicator_vector(
    items: list[str], classes: Sequence[str] | None, make_error: MakeError
) -> bool:
    """Tell [0, 1, 1], which marks two of three labels, from a list of label numbers."""
    flags = {each.casefold() for each in items}
    if len(items) < 2 or not flags <= {"0", "1", "0.0", "1.0", "true", "false"}:
        return False
    if len(items) == 2 and flags <= {"0", "1"}:
        if len(flags) == 1 and len(classes or items) == 2:
            raise make_error(
                f"the labels [{', '.join(items)}] could be label numbers or a 0 or 1 for each "
                "label. For the latter, name each place, as in `label: [labels.0, labels.1]`."
            )
        return False
    if classes and len(classes) != len(items):
        raise make_error(
            f"has a 0 or 1 for {len(items)} labels, but `classes` names {len(classes)}. "
            "Correct one of the two."
        )
    return True


def from_columns(
    cells: Mapping[str, object], classes: Sequence[str] | None, make_error: MakeError
) -> list[str] | None:
    """Return the labels in several columns, or None if they are withheld.

    A cell says whether the column's own label applies, or else it holds a label or a list of them,
    as in Label Studio's `{"choices": [...]}`. `classes` names the columns if there are as many, and
    otherwise the numbers in them.
    """
    lists = {
        name: own
        for name, value in cells.items()
        if (own := from_value(value, None, make_error)) is not None
    }
    texts = {name: _text(value) for name, value in cells.items()}
    if classes and len(classes) != len(texts):
        return [each for name, text in texts.items() for each in lists.get(name, [text]) if each]
    if any(text in WITHHELD for text in texts.values()):
        return None
    labels = []
    for place, (name, text) in enumerate(texts.items()):
        if name in lists:
            labels += lists[name]
        elif text.casefold() in YES:
            labels.append(classes[place] if classes else name)
        elif NUMBER.fullmatch(text) and text not in NO:
            raise make_error(
                f"the column {name!r} has {text!r}. A label's column holds 1 or 0, true or false, "
                "or x or nothing. If these columns hold label numbers, name them with `classes`."
            )
        elif text.casefold() not in NO:
            labels.append(text)
    return labels


def _text(value: object) -> str:
    return "" if value is None or value != value else str(value).strip()  # NaN is missing
