"""Tells which language a context is in, as far as the scoring of answers depends on it."""

from collections import Counter
from collections.abc import Sequence

from plait_structure.splitting import pattern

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
"""French and those after it are listed only so that they are not taken for the first four."""
VOCABULARIES = {language: frozenset(words.split()) for language, words in COMMON_WORDS.items()}
PREVAILING_SHARE = 0.9


def detect_languages(contexts: Sequence[str]) -> list[str]:
    """Return a code for each context. A language that prevails among them is taken for all."""
    found = {context: _detect(context) for context in dict.fromkeys(contexts)}
    votes = Counter(filter(None, found.values())) or Counter(["en"])
    [(commonest, count)] = votes.most_common(1)
    if count >= PREVAILING_SHARE * votes.total():
        return [commonest] * len(contexts)
    return [found[context] or commonest for context in contexts]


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
    hits = {language: sum(map(own.__contains__, words)) for language, own in VOCABULARIES.items()}
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] > len(words) / 25 else None
