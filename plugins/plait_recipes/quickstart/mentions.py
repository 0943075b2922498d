"""Noun phrases: people and things, with their measure words, owners and relative clauses."""

from collections.abc import Sequence

from plait_recipes.quickstart import lexicon
from plait_recipes.quickstart.chance import Chance
from plait_recipes.quickstart.clause import NOTHING, ONGOING, PAST, STATE, Clause, spaced
from plait_recipes.quickstart.lexicon import Form, Noun, Phrase, Pronoun, Verb

FORMS = {forms: list(forms) for forms in map(Form, range(1, Form.ANY.value + 1))}


def both(first: Phrase, second: Phrase) -> Phrase:
    return Phrase(f"{first.en} and {second.en}", f"{first.zh}和{second.zh}", "are")


class Mentions:
    """The noun phrases of one clause, which avoid naming anyone or anything twice.

    `detail` is the probability of each optional part.
    """

    def __init__(self, chance: Chance, detail: float) -> None:
        self.chance = chance
        self.detail = detail
        self.used: set[str] = set()

    def subject(self, pronouns: Sequence[Pronoun] = lexicon.PRONOUNS) -> Phrase:
        if not self.chance.maybe(0.25 + self.detail):
            return self.pronoun(pronouns).subject
        if self.chance.maybe(self.detail / 4):
            return both(self._person(plain=True), self._person(plain=True))
        return self._person()

    def someone(self, *, plain: bool = False) -> Phrase:
        """A person who is not the subject. A `plain` phrase has no relative clause."""
        if self.chance.maybe(0.3 + self.detail):
            return self._person(plain=plain)
        return self.pronoun().object

    def object(self, verb: Verb, forms: Form, *, plain: bool = False) -> Phrase:
        self.used.add(verb.zh)
        noun = self.chance.pick(verb.objects)
        if noun in lexicon.PEOPLE:
            return self.someone(plain=plain)
        self.used.add(noun.zh)
        form = self.chance.pick(FORMS[forms & verb.forms])
        if form is Form.DEFINITE:
            return self.definite(noun, plain=plain)
        say = self._counted if form is Form.COUNTED else self._generic
        if not plain and self.chance.maybe(self.detail):
            other = self.chance.pick(verb.objects)
            if other.zh not in self.used and other not in lexicon.PEOPLE:
                return both(say(noun), say(other))
        return say(noun)

    def pronoun(self, choices: Sequence[Pronoun] = lexicon.PRONOUNS) -> Pronoun:
        pronoun = self.chance.pick([p for p in choices if p.referent not in self.used] or choices)
        self.used.add(pronoun.referent)
        return pronoun

    def definite(self, noun: Noun, *, plain: bool = False) -> Phrase:
        roll, thing = self.chance.roll(), noun not in lexicon.PEOPLE
        if not plain and self.chance.maybe(self.detail):
            return self._related(noun)
        if thing and roll < 0.3:
            return self._owned(noun)
        if thing and roll < 0.35:
            return self._measured(self.chance.pick(lexicon.ORDINALS), noun)
        if roll > 0.85:
            number = self.chance.pick(lexicon.FEW)
            return self._measured(Phrase(f"these {number.en}", f"这{number.zh}", "are"), noun)
        determiners = Phrase("this", "这"), Phrase("the", "那")
        return self._measured(self.chance.pick(determiners), noun)

    def _person(self, *, plain: bool = False) -> Phrase:
        noun = self._fresh(lexicon.PEOPLE)
        if noun in lexicon.FAMILIAR:
            return self._familiar(noun)
        return self.definite(noun, plain=plain)

    def _fresh(self, nouns: Sequence[Noun]) -> Noun:
        noun = self.chance.pick([each for each in nouns if each.zh not in self.used] or nouns)
        self.used.add(noun.zh)
        return noun

    def _familiar(self, noun: Noun) -> Phrase:
        """One person's parent needs no 的: 我妈妈, but 我们的妈妈 and 我的朋友."""
        owner = self.chance.pick(lexicon.PRONOUNS).possessor
        link = "" if noun in lexicon.PARENTS and not owner.zh.endswith("们") else "的"
        return Phrase(f"{owner.en} {noun.one}", owner.zh + link + noun.zh)

    def _owned(self, noun: Noun) -> Phrase:
        if self.chance.maybe(0.2 + self.detail):
            person = self._person(plain=True)
            owner = Phrase(person.en + ("'" if person.en.endswith("s") else "'s"), person.zh)
        else:
            owner = self.chance.pick(lexicon.PRONOUNS).possessor
        adjective = self._adjective(noun)
        name = noun.generic if noun in lexicon.DRINKS else noun.one
        return Phrase(spaced(owner.en, adjective.en, name), f"{owner.zh}的{adjective.zh}{noun.zh}")

    def _adjective(self, noun: Noun) -> Phrase:
        if noun.modifiers and self.chance.maybe(0.1 + self.detail):
            return self.chance.pick(noun.modifiers)
        return NOTHING

    def _measured(self, determiner: Phrase, noun: Noun) -> Phrase:
        adjective = self._adjective(noun)
        name = spaced(adjective.en, noun.many if determiner.be == "are" else noun.one)
        word = "an" if determiner.en == "a" and name[0] in "aeiou" else determiner.en
        chinese = determiner.zh + noun.measure + adjective.zh + noun.zh
        return Phrase(f"{word} {name}", chinese, determiner.be)

    def _counted(self, noun: Noun) -> Phrase:
        if self.chance.maybe(0.45):
            return self._measured(Phrase("a", "一"), noun)
        in_bulk = noun in lexicon.BOOKS + lexicon.FOOD and self.chance.maybe(0.3)
        number = self.chance.pick(lexicon.MANY if in_bulk else lexicon.FEW)
        return self._measured(Phrase(number.en, number.zh, "are"), noun)

    def _generic(self, noun: Noun) -> Phrase:
        adjective = self._adjective(noun)
        return Phrase(spaced(adjective.en, noun.generic), adjective.zh + noun.zh)

    def _related(self, noun: Noun) -> Phrase:
        """A relative clause follows its noun in English; in Chinese it comes first, with 的."""
        head = self._measured(Phrase("the", "那"), noun)
        if noun in lexicon.PEOPLE:
            verb = self.chance.pick([v for v in lexicon.ACTIONS if v.zh not in self.used])
            aspect = ONGOING if verb.past == verb.base else self.chance.pick((PAST, ONGOING))
            target = self.object(verb, aspect.forms, plain=True)
            said = Clause(Phrase("who", ""), verb, aspect, target).statement()
            return Phrase(f"{head.en} {said.en}", f"{said.zh}的{head.zh}")
        sources = lexicon.BUY, lexicon.WRITE, lexicon.LIKE
        verbs = [verb for verb in sources if noun in verb.objects and verb.zh not in self.used]
        if not verbs:
            return head
        verb = self.chance.pick(verbs)
        doer = self._person(plain=True) if self.chance.maybe(0.5) else self.pronoun().subject
        clause = Clause(doer, verb, PAST if verb.past else STATE, NOTHING)
        english = f"{head.en} that {clause.statement().en}"
        return Phrase(english, f"{clause.chinese(completed='')}的{head.zh}")
