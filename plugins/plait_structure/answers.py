"""Gold answers for question answering, and their scoring by the rules of SQuAD and MLQA."""

import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from plait import PlaitError
from plait.interfaces import Row
from plait_structure.splitting import pattern

ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLES = {
    "en": r"\b(?:a|an|the)\b",
    "de": r"\b(?:der|die|das|dem|den|des|ein|eine[mnrs]?)\b",
    "es": r"\b(?:el|la|los|las|un|una|unos|unas)\b",
    "vi": r"\b(?:cái|chiếc|của|là|những)\b",
    "ar": "ال",  # MLQA removes these two letters wherever they stand, even inside a word
}
TRUNCATED_JSON = re.compile(r"""\s*[\[{]+['"]""")
CHINESE_TOKEN = re.compile(r"[\u4e00-\u9fa5]|[^\s\u4e00-\u9fa5]+")


class Gold(NamedTuple):
    text: str
    start: int | None
    """The answer's character offset in the context, or None if it does not occur there."""


def pack_answers(answers: Iterable[tuple[str, int]]) -> str:
    listed = [{"text": text, "answer_start": start} for text, start in answers]
    return json.dumps(listed, ensure_ascii=False)


def gold_answers(row: Row) -> list[Gold]:
    """Return a row's answers. The cell holds JSON or, as in a table, the text of one answer."""
    cell, context = row["answers"], row["context"]
    try:
        parsed = json.loads(cell) if cell == "[]" or cell not in context else None
    except (ValueError, RecursionError):
        parsed = None
    try:
        if parsed is None and TRUNCATED_JSON.match(cell) and cell not in context:
            raise ValueError("a truncated list or dict")
        listed = _answer_pairs(parsed) if isinstance(parsed, list | dict) else [(cell, None)]
        given = [(text, _start(context, text, start)) for text, start in listed]
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise PlaitError(
            f"the answers {cell!r:.80} cannot be read. Give one answer's text, a list of texts, "
            'or {"text": [...], "answer_start": [...]}.'
        ) from error
    return [
        Gold(text.strip(), locate(context, text.strip(), at)) for text, at in given if text.strip()
    ]


def _answer_pairs(answers: list[Any] | dict[str, Any]) -> list[tuple[str, Any]]:
    """Return each answer's text and any offset, from SQuAD's list or the Hub's dict of lists."""
    if isinstance(answers, list):
        items = (each if isinstance(each, dict) else {"text": [each]} for each in answers)
        return [pair for item in items for pair in _answer_pairs(item)]
    texts, starts = (
        value if isinstance(value, list) else [] if value is None else [value]
        for value in (answers["text"], answers.get("answer_start"))
    )
    if any(isinstance(text, list | dict) for text in texts):
        raise TypeError("an answer's text is nested")
    pairs = zip(texts, starts or [None] * len(texts), strict=True)
    return [(str(text), start) for text, start in pairs if text is not None]


def _start(context: str, text: str, given: Any) -> int:
    """Return the given offset, or else the answer's first occurrence as a whole word."""
    if given is not None:
        return max(int(float(given)), 0)
    whole = re.search(rf"(?<!\w){re.escape(text.strip())}(?!\w)", context)
    return whole.start() if whole else 0


def locate(context: str, text: str, offset: int) -> int | None:
    """Return the start of the occurrence nearest to `offset`, which is often slightly wrong."""
    starts = context.find(text, offset), context.rfind(text, 0, offset + len(text))
    return min(
        (each for each in starts if each >= 0), key=lambda at: abs(at - offset), default=None
    )


def normalize(answer: str, language: str | None) -> list[str]:
    """Return the tokens that MLQA's script compares in a language, or with None SQuAD's."""
    text = answer.lower().translate(ASCII_PUNCTUATION)
    if language is not None:
        text = pattern(r"\p{P}").sub("", text)
    if articles := ARTICLES.get(language or "en"):
        text = re.sub(articles, " ", text)
    return CHINESE_TOKEN.findall(text) if language in ("zh", "ja") else text.split()


def compare(found: str, row: Row, language: str | None) -> dict[str, float]:
    """Return exact match and F1, from 0 to 1, each the maximum over the gold answers."""
    predicted = normalize(found, language)
    gold = [normalize(each.text, language) for each in gold_answers(row)]
    if language is None:  # SQuAD 2.0's script ignores an answer that normalizes to nothing
        gold = [tokens for tokens in gold if tokens]
    if not gold:
        return dict.fromkeys(("f1", "exact_match"), float(not predicted))
    return {
        "f1": max(_f1(predicted, each) for each in gold),
        "exact_match": float(predicted in gold),
    }


def _f1(predicted: list[str], reference: list[str]) -> float:
    shared = (Counter(predicted) & Counter(reference)).total()
    return 2 * shared / (len(predicted) + len(reference)) if shared else 0.0


OTHER = "other"
SCRIPTS = {"ar": r"\p{Arabic}", "hi": r"\p{Devanagari}", OTHER: r"[^\P{L}\p{Latin}\p{Han}]"}
COMMON_WORDS = {
    "en": "the of and is was with that to for by from it which are were his her",
    "de": "der die das und ist von mit den dem wurde nicht im ein eine einen auf zu sich für",
    "es": "el los las del y fue por una con es su sus al como está",
    "vi": "của và là các được trong có những một người với đã ở",
    "fr": "le les et est du dans une des au aux pour sur il",
    "it": "il di che della è per dei nel gli alla una con del al",
    "pt": "do da em os uma não foi com dos é ao por como está",
    "nl": "het een van zijn werd voor niet op is was",
    "ro": "și şi în cu din pe fost este să al",
    "tr": "ve bir bu ile için olarak olan daha",
    "ca": "el els amb és per del al una les",
}
"""French and the languages after it are listed only to avoid mistaking them for the first four."""
VOCABULARIES = {language: frozenset(words.split()) for language, words in COMMON_WORDS.items()}
MAJORITY_SHARE = 0.9


def detect_languages(contexts: Sequence[str]) -> list[str]:
    """Return each context's language code. If nearly all have one language, all get it."""
    found = {context: _detect(context) for context in dict.fromkeys(contexts)}
    votes = Counter(filter(None, found.values())) or Counter(["en"])
    [(majority, count)] = votes.most_common(1)
    if count >= MAJORITY_SHARE * votes.total():
        return [majority] * len(contexts)
    return [found[context] or majority for context in contexts]


def _detect(context: str) -> str | None:
    def count(characters: str) -> int:
        return len(pattern(characters).findall(context))

    if count(r"\p{Han}") > len(context.split()):
        return "zh"
    latin = count(r"\p{Latin}")
    for language, script in SCRIPTS.items():
        if count(script) > latin:
            # Persian and Urdu have letters that Arabic lacks, and no article.
            return OTHER if language == "ar" and count("[یک]") > count("[يك]") else language
    words = pattern(r"\p{L}+").findall(context.lower())
    hits = {
        language: sum(map(common.__contains__, words)) for language, common in VOCABULARIES.items()
    }
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] > len(words) / 25 else None
