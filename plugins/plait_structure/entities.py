"""Entities: their tagging schemes, their character offsets, and entity-level F1."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import PlaitError
from plait.interfaces import Row
from plait_structure.splitting import Rule, find_words

OUTSIDE = ("O", "o")
SAME_ROLE = {"M": "I", "L": "E", "U": "S"}
"""BMES and BILOU are BIOES with other letters."""
STANDARD = re.compile(r"(?P<role>[BIMELSU])(?:[-_](?P<type>.+))?")
PREFIX = re.compile(r"(?P<role>[BIMELSU])(?:[-_:.](?P<type>.+))?", re.IGNORECASE)
SUFFIX = re.compile(r"(?:(?P<type>.+)[-_:.])?(?P<role>[BIMELSU])", re.IGNORECASE)


class Entity(NamedTuple):
    type: str
    start: int
    stop: int


class Scheme:
    """A tagging scheme, inferred from labels. It reads any notation, and writes its own.

    A tag has a role (B begins an entity, I is inside one, E ends one, and S is one by itself) and
    a type. The role stands before the type (`B-PER`), after it (`PER-B`) or nowhere (`PER`).

    Attributes:
        attribute: the name under which CoNLL-U's MISC column holds the tag, as in `name=B-PER`.
        pattern: what matches the role and the type, or None if the labels are bare types.
    """

    def __init__(self, labels: Collection[str]) -> None:
        self.attribute = _entity_attribute(labels)
        tags = {label: _value(label, self.attribute) for label in sorted(labels)}
        self.pattern = _role_pattern(set(tags.values()))
        self._outside = next((label for label, tag in tags.items() if tag in OUTSIDE), "O")
        self._tags = set(tags.values())
        self._labels = {part: label for label, tag in tags.items() if (part := self._own(tag))}
        self._types = {kind.casefold(): kind for _, kind in self._labels}
        self._types |= {kind: kind for _, kind in self._labels}
        self._roles = {role for role, _ in self._labels}

    @property
    def is_standard(self) -> bool:
        """Whether the labels use the standard notation, such as B-PER."""
        return self.pattern is STANDARD and self.attribute is None

    @property
    def marks_entities(self) -> bool:
        """Whether the labels mark entities, and are not classes of words such as NOUN.

        Parts of speech that include an O, as Twitter's do, have other single letters too.
        """
        others = self._tags.difference(OUTSIDE)
        has_letters = any(len(tag) == 1 and tag.isascii() and tag.isalpha() for tag in others)
        return self.pattern is not None or (others != self._tags and not has_letters)

    def entities(self, tags: Sequence[str]) -> list[Entity]:
        """Read IO, IOB1, IOB2 and BIOES alike. As in conlleval, a stray I- begins an entity."""
        entities: list[Entity] = []
        open_type = None
        for index, tag in enumerate(tags):
            if not (parts := self.parse(tag)):
                open_type = None
                continue
            role, kind = parts
            start = entities.pop().start if role in "IE" and kind == open_type else index
            entities.append(Entity(kind, start, index + 1))
            open_type = kind if role in "BI" else None
        return entities

    def convert(self, tags: Sequence[str]) -> list[str]:
        """Write the same entities with this scheme's labels. Tags that mark nothing are kept."""
        begin = "B" if "B" in self._roles else "I"
        end, single = ("E" if "E" in self._roles else "I"), ("S" if "S" in self._roles else begin)
        written = [self._outside if self.is_outside(tag) else tag for tag in tags]
        for kind, start, stop in self.entities(tags):
            roles = [begin, *"I" * (stop - start - 2), end] if stop - start > 1 else [single]
            written[start:stop] = [self._label(role, kind) for role in roles]
        return written

    def normalize(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return the tags to learn: without attributes, and IOB2 if the notation is standard."""
        if self.attribute is not None:
            return Scheme(self._tags).normalize([[*map(self._bare, tags)] for tags in sentences])
        if self.is_standard:
            return [iob2(self.entities(tags), tags) for tags in sentences]
        return [self.convert(tags) for tags in sentences]

    def is_outside(self, tag: str) -> bool:
        return self._bare(tag) in OUTSIDE

    def parse(self, tag: str) -> tuple[str, str] | None:
        """Return a tag's role and type, or None if it is in no entity."""
        if (tag := self._bare(tag)) in OUTSIDE:
            return None
        if tag in self._tags:
            return self._own(tag)
        # A test file may use another notation or case than the training file did.
        readings = [_split(pattern, tag) for pattern in (self.pattern, PREFIX, SUFFIX) if pattern]
        for role, kind in filter(None, [*readings, ("I", tag)]):
            if (known := self._types.get(kind, self._types.get(kind.casefold()))) is not None:
                return role, known
        return next(filter(None, readings), None if self.pattern else ("I", tag))

    def _own(self, tag: str) -> tuple[str, str] | None:
        if tag in OUTSIDE:
            return None
        return _split(self.pattern, tag) if self.pattern else ("I", tag)

    def _bare(self, tag: str) -> str:
        """Return the tag without the attributes around it. MISC writes `_` where it has none."""
        if self.attribute is not None or tag in self._tags:
            return _value(tag, self.attribute)
        if tag != "_" and ("=" not in tag or ("|" not in tag and STANDARD.fullmatch(tag))):
            return tag
        values = _attributes(tag).values()
        known = (value for value in values if value in self._tags)
        typed = (v for v in values if len(v) > 1 and (PREFIX.fullmatch(v) or SUFFIX.fullmatch(v)))
        return next(chain(known, typed), "O")

    def _label(self, role: str, kind: str) -> str:
        """Return the label for a role and a type. A missing one is modelled on the others."""
        if (role, kind) in self._labels:
            return self._labels[role, kind]
        for (own_role, own_kind), label in self._labels.items():
            if own_role == role and own_kind and kind and self.attribute is None:
                if self.pattern is SUFFIX:
                    return kind + label.removeprefix(own_kind)
                return label.removesuffix(own_kind) + kind
        return f"{role}-{kind}".removesuffix("-") if self.pattern else kind


def iob2(entities: Iterable[Entity], background: Sequence[str]) -> list[str]:
    """Write entities as IOB2 tags over a copy of `background`."""
    tags = list(background)
    for kind, start, stop in entities:
        roles = "B" + "I" * (stop - start - 1)
        tags[start:stop] = [f"{role}-{kind}" if kind else role for role in roles]
    return tags


def _split(pattern: re.Pattern[str], tag: str) -> tuple[str, str] | None:
    if not (found := pattern.fullmatch(tag)):
        return None
    role = found["role"].upper()
    return SAME_ROLE.get(role, role), found["type"] or ""


def _role_pattern(tags: set[str]) -> re.Pattern[str] | None:
    """Return the pattern that most of the tags follow, if there is one."""
    has_outside = not tags.isdisjoint(OUTSIDE)

    def count(pattern: re.Pattern[str]) -> int:
        parts = [part for tag in tags if (part := _split(pattern, tag))]
        # A bare L or S may as well be a class, unless there is a B or an I too.
        is_scheme = any(role in "BI" or (kind and has_outside) for role, kind in parts)
        return len(parts) if is_scheme else 0

    for pattern in (STANDARD, max(PREFIX, SUFFIX, key=count)):
        if count(pattern) and 2 * (count(pattern) + has_outside) > len(tags):
            return pattern
    return None


def _attributes(label: str) -> dict[str, str]:
    """Parse a list such as `a=1|b=2`. An item without a name gets the empty one."""
    items = (item.rpartition("=") for item in label.split("|") if item != "_")
    return {name: value for name, _, value in items}


def _value(label: str, attribute: str | None) -> str:
    return label if attribute is None else _attributes(label).get(attribute, "O")


def _entity_attribute(labels: Collection[str]) -> str | None:
    """Return the attribute that marks entities, if the labels are lists such as `a=1|b=2`."""
    if not any(
        "=" in label and ("|" in label or not STANDARD.fullmatch(label)) for label in labels
    ):
        return None
    values: dict[str, set[str]] = {}
    for label in sorted(labels):
        for name, value in _attributes(label).items():
            values.setdefault(name, set()).add(value)
    # Features such as Case=I or Gender=M are single letters, which is too little to go by.
    words = {name: {tag for tag in tags if len(tag) > 1} for name, tags in values.items()}
    with_roles = [
        n for n, tags in words.items() if _role_pattern(tags | {"O"}) or values[n] == {*"BIO"}
    ]
    plain = [name for name, tags in words.items() if name and tags and "O" in values[name]]
    return min(with_roles or plain, key=lambda name: len(values[name]), default=None)


def has_spans(row: Row) -> bool:
    """Return whether `tags` is a JSON list of `[start, end, type]`, and `words` is raw text."""
    tags = row.get("tags", "")
    return tags == "[]" or (tags.startswith("[[") and tags.endswith('"]]'))


def tag_spans(row: Row, rule: Rule) -> tuple[list[str], list[str]]:
    """Return the text's words and their IOB2 tags.

    The words are those that `predict` would find, so a span that ends inside a word takes all of
    it. A word is divided only where two spans share it.
    """
    text, spans = row["words"], _checked_spans(row)
    words = find_words(text, rule)
    for before, after in pairwise(spans):
        index = bisect_right(words, after.start, key=lambda word: word[1])
        if index < len(words) and words[index][0] < before.stop:
            start, end = words[index]
            words[index : index + 1] = [(start, after.start), (after.start, end)]
    starts, ends = [start for start, _ in words], [end for _, end in words]
    entities = []
    for kind, start, stop in spans:
        entities.append(Entity(kind, bisect_right(ends, start), bisect_left(starts, stop)))
        if entities[-1].start >= entities[-1].stop:
            raise PlaitError(f"the span [{start}, {stop}] holds no word. Correct or remove it.")
    return [text[start:end] for start, end in words], iob2(entities, ["O"] * len(words))


def _checked_spans(row: Row) -> list[Entity]:
    """Return the spans in the order of the text. Their `start` and `stop` count characters."""
    given = {Entity(kind, start, stop) for start, stop, kind in json.loads(row["tags"])}
    spans, length = sorted(given, key=lambda span: (span.start, span.stop)), len(row["words"])
    for _, start, stop in spans:
        if not 0 <= start < stop <= length:
            raise PlaitError(
                f"the span [{start}, {stop}] is not within the text's {length} characters. Count "
                "characters from 0, and end a span just after its last one."
            )
    for before, after in pairwise(spans):
        if after.start < before.stop:
            raise PlaitError(
                f"the spans [{before.start}, {before.stop}] and [{after.start}, {after.stop}] "
                "overlap, but a word has only one tag. Keep one of them."
            )
    return spans


Counts = NDArray[np.float64]


def percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0


def match_counts(found: Sequence[Sequence[object]], gold: Sequence[Sequence[object]]) -> Counts:
    """Return, for each sentence, the number of correct words and the number of words."""
    pairs = (list(zip(*each, strict=True)) for each in zip(found, gold, strict=True))
    return np.array(
        [(sum(a == b for a, b in sentence), len(sentence)) for sentence in pairs], float
    )


def entity_counts(
    found: Sequence[Sequence[Entity]], gold: Sequence[Sequence[Entity]]
) -> tuple[Counts, dict[str, Any]]:
    """Return each sentence's correct, predicted and gold entity counts, and metrics by type."""
    types = sorted({entity.type for entities in (*found, *gold) for entity in entities})
    numbers = {kind: number for number, kind in enumerate(types)}
    counts, by_type = np.zeros((len(gold), 3)), np.zeros((len(types), 3))
    for row, predicted, expected in zip(counts, map(set, found), map(set, gold), strict=True):
        for column, entities in enumerate((predicted & expected, predicted, expected)):
            row[column] = len(entities)
            for entity in entities:
                by_type[numbers[entity.type], column] += 1
    return counts, {
        kind: precision_recall(totals) | {"f1": f1(totals), "support": int(totals[2])}
        for kind, totals in zip(types, by_type, strict=True)
    }


def f1(totals: Counts) -> float:
    correct, found, gold = totals
    return percent(2 * correct, found + gold)


def precision_recall(totals: Counts) -> dict[str, float]:
    correct, found, gold = totals
    return {"precision": percent(correct, found), "recall": percent(correct, gold)}
