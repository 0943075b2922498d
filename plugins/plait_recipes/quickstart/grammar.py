"""Whole sentences: statements, questions, and clauses joined together.

No two derivations give the same English, so each English sentence has one translation.
"""

from collections.abc import Sequence

from plait_recipes.quickstart import lexicon
from plait_recipes.quickstart.chance import Chance
from plait_recipes.quickstart.clause import (
    FUTURE,
    HABIT,
    NOTHING,
    ONGOING,
    PAST,
    QUALITY,
    STATE,
    WISH,
    Aspect,
    Clause,
)
from plait_recipes.quickstart.lexicon import Form, Phrase
from plait_recipes.quickstart.mentions import Mentions

# What is listed twice is twice as likely.
EVENTS = (PAST, PAST, FUTURE, WISH)
ASPECTS = (*EVENTS, ONGOING, HABIT, STATE, STATE, STATE, QUALITY)
DETAILS = (0.05, 0.05, 0.1, 0.2, 0.35)
UNCOUNTED = Form.GENERIC | Form.DEFINITE
# Nobody asks what they themselves are doing.
ASKED_ABOUT = tuple(pronoun for pronoun in lexicon.PRONOUNS if pronoun.referent != "我")


class Grammar:
    def __init__(self, seed: str) -> None:
        self.chance = Chance(seed)
        self.detail = 0.0

    def sentence(self) -> Phrase:
        self.detail = self.chance.pick(DETAILS)
        roll = self.chance.roll()
        if roll < 0.08:
            said, marks = self._feeling(), ".。"
        elif roll < 0.30:
            said, marks = self._question(), "?？"
        else:
            said, marks = self._statements(), ".。"
        return Phrase(said.en[0].upper() + said.en[1:] + marks[0], said.zh + marks[1])

    def _feeling(self) -> Phrase:
        """The shortest kind: "I love you"."""
        mentions = Mentions(self.chance, 0)
        subject, target = mentions.pronoun().subject, mentions.pronoun().object
        verb = self.chance.pick(lexicon.FEELINGS)
        return Clause(subject, verb, STATE, target, self.chance.maybe(0.2)).statement()

    def _statements(self) -> Phrase:
        said = self._statement()
        for link in Phrase("and", ""), Phrase("but", "但是"):
            if self.chance.maybe(self.detail):
                more = self._statement()
                said = Phrase(f"{said.en}, {link.en} {more.en}", f"{said.zh}，{link.zh}{more.zh}")
        return said

    def _statement(self) -> Phrase:
        if not self.chance.maybe(self.detail):
            return self._told(ASPECTS)
        if self.chance.maybe(0.6):
            effect, cause = self._told(ASPECTS), self._told((STATE, QUALITY, PAST))
            return Phrase(f"{effect.en} because {cause.en}", f"因为{cause.zh}，所以{effect.zh}")
        condition, result = self._told((STATE, QUALITY, WISH)), self._told((FUTURE,), "就")
        return Phrase(f"if {condition.en}, {result.en}", f"如果{condition.zh}，{result.zh}")

    def _told(self, aspects: Sequence[Aspect], adverb: str = "") -> Phrase:
        clause = self._clause(aspects, negative=self.chance.maybe(0.25))
        return clause.statement(adverb)

    def _question(self) -> Phrase:
        asks = self._whether, self._whether, self._who, self._what, self._why, self._where_or_when
        return self.chance.pick(asks)()

    def _whether(self) -> Phrase:
        clause = self._clause(ASPECTS, asked=True)
        return Phrase(clause.inverted(), clause.chinese() + "吗")

    def _why(self) -> Phrase:
        clause = self._clause(
            (PAST, WISH, HABIT, STATE), asked=True, negative=self.chance.maybe(0.5)
        )
        return Phrase(f"why {clause.inverted()}", clause.chinese("为什么"))

    def _who(self) -> Phrase:
        clause = self._clause((*EVENTS, ONGOING, STATE))
        clause.subject = Phrase("who", "谁")
        return clause.statement()

    def _what(self) -> Phrase:
        """English moves the question word to the front; Chinese leaves it where the answer goes."""
        clause = self._clause((*EVENTS, ONGOING, STATE), asked=True)
        noun = self.chance.pick(clause.verb.objects)
        if noun in lexicon.PEOPLE:
            word = Phrase("who", "谁")
        elif Form.COUNTED in clause.verb.forms & clause.aspect.forms and self.chance.maybe(0.5):
            word = Phrase(f"how many {noun.many}", f"几{noun.measure}{noun.zh}")
        else:
            word = Phrase("what", "什么")
        clause.object = Phrase("", word.zh)
        return Phrase(f"{word.en} {clause.inverted()}", clause.chinese())

    def _where_or_when(self) -> Phrase:
        clause = self._clause(EVENTS, asked=True)
        if self.chance.maybe(0.5):
            word, adverb, clause.place = "where", "", Phrase("", "在哪里")
        else:
            word, adverb, clause.time = "when", "什么时候", NOTHING
        # The circumstances of a past event are asked with 是…的, in place of 了.
        chinese = clause.chinese("是" * (clause.aspect is PAST) + adverb, completed="的")
        return Phrase(f"{word} {clause.inverted()}", chinese)

    def _clause(
        self, aspects: Sequence[Aspect], *, negative: bool = False, asked: bool = False
    ) -> Clause:
        chance, mentions = self.chance, Mentions(self.chance, self.detail)
        aspect = chance.pick(aspects)
        if aspect is QUALITY and chance.maybe(0.6):
            noun = chance.pick(lexicon.THINGS)
            quality = chance.pick(noun.qualities)
            return Clause(mentions.definite(noun), lexicon.BE, aspect, quality, negative)
        subject = mentions.subject(ASKED_ABOUT if asked else lexicon.PRONOUNS)
        if aspect is QUALITY:
            return Clause(subject, lexicon.BE, aspect, chance.pick(lexicon.MOODS), negative)

        verb = chance.pick(lexicon.STATES if aspect is STATE else lexicon.ACTIONS)
        if aspect is PAST and verb.past == verb.base and not (negative or asked):
            aspect = ONGOING  # "I read it" does not show its tense.
        # 我没买三本书 would deny the number, not the buying.
        forms = aspect.forms & UNCOUNTED if negative or asked else aspect.forms
        if aspect is STATE:
            return Clause(subject, verb, aspect, mentions.object(verb, forms), negative)

        clause = Clause(subject, verb, aspect, NOTHING, negative)
        if aspect.times and chance.maybe(0.3 + self.detail):
            clause.time = chance.pick(aspect.times)
        if chance.maybe(0.2 + self.detail):
            clause.place = chance.pick(verb.places)
        if aspect is not ONGOING and chance.maybe(self.detail):
            other = mentions.someone(plain=True)
            clause.company = Phrase(f"with {other.en}", f"和{other.zh}一起")
        # After a relative clause, these could be read as part of it.
        plain = any(part is not NOTHING for part in (clause.time, clause.place, clause.company))
        clause.object = mentions.object(verb, forms, plain=plain)
        return clause
