"""One clause, and the order and inflection of its words in each language."""

from dataclasses import dataclass
from typing import NamedTuple

from plait_recipes.quickstart.lexicon import (
    FUTURE_TIMES,
    HAVE,
    PAST_TIMES,
    Form,
    Phrase,
    Verb,
    phrases,
)

NOTHING = Phrase("", "")


class Aspect(NamedTuple):
    auxiliary: str
    """In English, where "do" and "be" agree with the subject. The next two are Chinese."""
    affirmed: str
    denied: str
    times: tuple[Phrase, ...] = ()
    forms: Form = Form.ANY


STATE = Aspect("do", "", "不")
QUALITY = Aspect("be", "很", "不")
HABIT = Aspect("do", "经常", "不经常", forms=Form.GENERIC)
WISH = Aspect("do", "想", "不想", FUTURE_TIMES)
PAST = Aspect("did", "", "没", PAST_TIMES)
FUTURE = Aspect("will", "会", "不会", FUTURE_TIMES)
ONGOING = Aspect("be", "正在", "没在", phrases("now 现在"), Form.GENERIC | Form.DEFINITE)


def spaced(*words: str) -> str:
    return " ".join(filter(None, words))


@dataclass(slots=True)
class Clause:
    """English: subject verb object company place time.
    Chinese: subject time aspect company place verb object.
    """

    subject: Phrase
    verb: Verb
    aspect: Aspect
    object: Phrase
    negative: bool = False
    time: Phrase = NOTHING
    company: Phrase = NOTHING
    place: Phrase = NOTHING

    def statement(self, adverb: str = "") -> Phrase:
        if self.negative or self.aspect.auxiliary in ("be", "will"):
            verb = spaced(self._auxiliary(), "not" * self.negative, self._verb(agreeing=False))
        else:
            verb = self.verb.past if self.aspect is PAST else self._verb(agreeing=True)
        return Phrase(spaced(self.subject.en, verb, self._complements()), self.chinese(adverb))

    def inverted(self) -> str:
        """The English as a question: "did she not buy it"."""
        verb = spaced("not" * self.negative, self._verb(agreeing=False))
        return spaced(self._auxiliary(), self.subject.en, verb, self._complements())

    def chinese(self, adverb: str = "", completed: str = "了") -> str:
        """`adverb` goes after the time; `completed` follows the verb of an event that happened."""
        marker = self.aspect.denied if self.negative else self.aspect.affirmed
        if self.negative and self.verb is HAVE:
            marker = "没"
        # 正在 and 在家 share their 在.
        setting = (marker + self.company.zh + self.place.zh).replace("在在", "在")
        verb = self.verb.zh + (completed if self.aspect is PAST and not self.negative else "")
        return self.subject.zh + self.time.zh + adverb + setting + verb + self.object.zh

    def _auxiliary(self) -> str:
        if self.aspect.auxiliary == "do" and self.subject.be == "is":
            return "does"
        return self.subject.be if self.aspect.auxiliary == "be" else self.aspect.auxiliary

    def _verb(self, *, agreeing: bool) -> str:
        third = agreeing and self.subject.be == "is"
        if self.aspect is ONGOING:
            return self.verb.ing
        if self.aspect is WISH:
            return f"{'wants' if third else 'want'} to {self.verb.base}"
        verb = self.verb.third if third else self.verb.base
        return f"often {verb}" if self.aspect is HABIT else verb

    def _complements(self) -> str:
        return spaced(self.object.en, self.company.en, self.place.en, self.time.en)
