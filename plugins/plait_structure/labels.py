"""The labels that a model chooses among."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from plait import notice
from plait.errors import suggest
from plait.interfaces import Options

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
