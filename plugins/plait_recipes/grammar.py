"""The grammar that generates the quickstart corpus's English and Chinese sentence pairs.

No two derivations give the same English sentence, so each one has exactly one translation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, TypeVar

from plait_recipes import lexicon
from plait_recipes.lexicon import Form, Noun, Phrase, Pronoun, Verb

T = TypeVar("T")


class Sampler:
    """Draws random choices that are the same on every version of Python.

    It uses only `Random.random`, the one method whose sequence Python guarantees.
    """

    def __init__(self, seed: str) -> None:
        self.random = Random(seed).random

    def bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def choice(self, choices: Sequence[T]) -> T:
        return choices[int(self.random() * len(choices))]


EMPTY = Phrase("", "")


class Aspect(NamedTuple):
    """A tense or aspect, with the words that mark it in each language."""

    auxiliary: str
    """The English auxiliary verb. "do" and "be" are inflected to agree with the subject."""
    positive_marker: str
    negative_marker: str
    times: tuple[Phrase, ...] = ()
    forms: Form = Form.ANY


STATE = Aspect("do", "", "不")
QUALITY = Aspect("be", "很", "不")
HABIT = Aspect("do", "经常", "不经常", forms=Form.GENERIC)
WISH = Aspect("do", "想", "不想", lexicon.FUTURE_TIMES)
PAST = Aspect("did", "", "没", lexicon.PAST_TIMES)
FUTURE = Aspect("will", "会", "不会", lexicon.FUTURE_TIMES)
ONGOING = Aspect("be", "正在", "没在", lexicon.phrases("now 现在"), Form.GENERIC | Form.DEFINITE)


def join_words(*words: str) -> str:
    return " ".join(filter(None, words))


@dataclass(slots=True)
class Clause:
    """A clause, with the order and inflection of its words in each language.

    English: subject verb object company place time.
    Chinese: subject time aspect company place verb object.
    """

    subject: Phrase
    verb: Verb
    aspect: Aspect
    object: Phrase
    negative: bool = False
    time: Phrase = EMPTY
    company: Phrase = EMPTY
    place: Phrase = EMPTY

    def statement(self, adverb: str = "") -> Phrase:
        if self.negative or self.aspect.auxiliary in ("be", "will"):
            verb = join_words(self._auxiliary(), "not" * self.negative, self._verb(agreeing=False))
        else:
            verb = self.verb.past if self.aspect is PAST else self._verb(agreeing=True)
        return Phrase(join_words(self.subject.en, verb, self._complements()), self.chinese(adverb))

    def inverted(self) -> str:
        """Return the English in the word order of a question: "did she not buy it"."""
        verb = join_words("not" * self.negative, self._verb(agreeing=False))
        return join_words(self._auxiliary(), self.subject.en, verb, self._complements())

    def chinese(self, adverb: str = "", completed: str = "了") -> str:
        """Return the Chinese, with `adverb` after the time and `completed` after a past verb."""
        marker = self.aspect.negative_marker if self.negative else self.aspect.positive_marker
        if self.negative and self.verb is lexicon.HAVE:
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
        return join_words(self.object.en, self.company.en, self.place.en, self.time.en)


FORMS = {forms: list(forms) for forms in map(Form, range(1, Form.ANY.value + 1))}


def conjoin(first: Phrase, second: Phrase) -> Phrase:
    return Phrase(f"{first.en} and {second.en}", f"{first.zh}和{second.zh}", "are")


class NounPhrases:
    """Generates the noun phrases of one clause, without repeating a person or a thing.

    `detail` is the probability of each optional constituent.
    """

    def __init__(self, rng: Sampler, detail: float) -> None:
        self.rng = rng
        self.detail = detail
        self.used: set[str] = set()

    def subject(self, pronouns: Sequence[Pronoun] = lexicon.PRONOUNS) -> Phrase:
        if not self.rng.bernoulli(0.25 + self.detail):
            return self.pronoun(pronouns).subject
        if self.rng.bernoulli(self.detail / 4):
            return conjoin(self._person(plain=True), self._person(plain=True))
        return self._person()

    def someone(self, *, plain: bool = False) -> Phrase:
        """Return a person other than the subject. A `plain` phrase has no relative clause."""
        if self.rng.bernoulli(0.3 + self.detail):
            return self._person(plain=plain)
        return self.pronoun().object

    def object(self, verb: Verb, forms: Form, *, plain: bool = False) -> Phrase:
        self.used.add(verb.zh)
        noun = self.rng.choice(verb.objects)
        if noun in lexicon.PEOPLE:
            return self.someone(plain=plain)
        self.used.add(noun.zh)
        form = self.rng.choice(FORMS[forms & verb.forms])
        if form is Form.DEFINITE:
            return self.definite(noun, plain=plain)
        generate = self._counted if form is Form.COUNTED else self._generic
        if not plain and self.rng.bernoulli(self.detail):
            other = self.rng.choice(verb.objects)
            if other.zh not in self.used and other not in lexicon.PEOPLE:
                return conjoin(generate(noun), generate(other))
        return generate(noun)

    def pronoun(self, choices: Sequence[Pronoun] = lexicon.PRONOUNS) -> Pronoun:
        pronoun = self.rng.choice([p for p in choices if p.referent not in self.used] or choices)
        self.used.add(pronoun.referent)
        return pronoun

    def definite(self, noun: Noun, *, plain: bool = False) -> Phrase:
        draw, thing = self.rng.random(), noun not in lexicon.PEOPLE
        if not plain and self.rng.bernoulli(self.detail):
            return self._with_relative_clause(noun)
        if thing and draw < 0.3:
            return self._with_possessor(noun)
        if thing and draw < 0.35:
            return self._with_determiner(self.rng.choice(lexicon.ORDINALS), noun)
        if draw > 0.85:
            number = self.rng.choice(lexicon.FEW)
            return self._with_determiner(
                Phrase(f"these {number.en}", f"这{number.zh}", "are"), noun
            )
        determiners = Phrase("this", "这"), Phrase("the", "那")
        return self._with_determiner(self.rng.choice(determiners), noun)

    def _person(self, *, plain: bool = False) -> Phrase:
        noun = self._unused_noun(lexicon.PEOPLE)
        if noun in lexicon.FAMILIAR:
            return self._familiar(noun)
        return self.definite(noun, plain=plain)

    def _unused_noun(self, nouns: Sequence[Noun]) -> Noun:
        noun = self.rng.choice([each for each in nouns if each.zh not in self.used] or nouns)
        self.used.add(noun.zh)
        return noun

    def _familiar(self, noun: Noun) -> Phrase:
        """Return a parent or friend. 我妈妈 omits 的, unlike 我们的妈妈 and 我的朋友."""
        owner = self.rng.choice(lexicon.PRONOUNS).possessor
        link = "" if noun in lexicon.PARENTS and not owner.zh.endswith("们") else "的"
        return Phrase(f"{owner.en} {noun.singular}", owner.zh + link + noun.zh)

    def _with_possessor(self, noun: Noun) -> Phrase:
        if self.rng.bernoulli(0.2 + self.detail):
            person = self._person(plain=True)
            owner = Phrase(person.en + ("'" if person.en.endswith("s") else "'s"), person.zh)
        else:
            owner = self.rng.choice(lexicon.PRONOUNS).possessor
        adjective = self._adjective(noun)
        name = noun.generic if noun in lexicon.DRINKS else noun.singular
        return Phrase(
            join_words(owner.en, adjective.en, name), f"{owner.zh}的{adjective.zh}{noun.zh}"
        )

    def _adjective(self, noun: Noun) -> Phrase:
        if noun.modifiers and self.rng.bernoulli(0.1 + self.detail):
            return self.rng.choice(noun.modifiers)
        return EMPTY

    def _with_determiner(self, determiner: Phrase, noun: Noun) -> Phrase:
        adjective = self._adjective(noun)
        name = join_words(adjective.en, noun.plural if determiner.be == "are" else noun.singular)
        word = "an" if determiner.en == "a" and name[0] in "aeiou" else determiner.en
        chinese = determiner.zh + noun.measure_word + adjective.zh + noun.zh
        return Phrase(f"{word} {name}", chinese, determiner.be)

    def _counted(self, noun: Noun) -> Phrase:
        if self.rng.bernoulli(0.45):
            return self._with_determiner(Phrase("a", "一"), noun)
        in_bulk = noun in lexicon.BOOKS + lexicon.FOOD and self.rng.bernoulli(0.3)
        number = self.rng.choice(lexicon.MANY if in_bulk else lexicon.FEW)
        return self._with_determiner(Phrase(number.en, number.zh, "are"), noun)

    def _generic(self, noun: Noun) -> Phrase:
        adjective = self._adjective(noun)
        return Phrase(join_words(adjective.en, noun.generic), adjective.zh + noun.zh)

    def _with_relative_clause(self, noun: Noun) -> Phrase:
        """Return a noun with a relative clause, which Chinese puts before the noun, with 的."""
        head = self._with_determiner(Phrase("the", "那"), noun)
        if noun in lexicon.PEOPLE:
            verb = self.rng.choice([v for v in lexicon.ACTIONS if v.zh not in self.used])
            aspect = ONGOING if verb.past == verb.base else self.rng.choice((PAST, ONGOING))
            target = self.object(verb, aspect.forms, plain=True)
            phrase = Clause(Phrase("who", ""), verb, aspect, target).statement()
            return Phrase(f"{head.en} {phrase.en}", f"{phrase.zh}的{head.zh}")
        sources = lexicon.BUY, lexicon.WRITE, lexicon.LIKE
        verbs = [verb for verb in sources if noun in verb.objects and verb.zh not in self.used]
        if not verbs:
            return head
        verb = self.rng.choice(verbs)
        agent = self._person(plain=True) if self.rng.bernoulli(0.5) else self.pronoun().subject
        clause = Clause(agent, verb, PAST if verb.past else STATE, EMPTY)
        english = f"{head.en} that {clause.statement().en}"
        return Phrase(english, f"{clause.chinese(completed='')}的{head.zh}")


# An entry that is listed twice is sampled twice as often.
EVENTS = (PAST, PAST, FUTURE, WISH)
ASPECTS = (*EVENTS, ONGOING, HABIT, STATE, STATE, STATE, QUALITY)
DETAIL_PROBABILITIES = (0.05, 0.05, 0.1, 0.2, 0.35)
UNCOUNTED = Form.GENERIC | Form.DEFINITE
# Nobody asks what they themselves are doing.
QUESTION_SUBJECTS = tuple(pronoun for pronoun in lexicon.PRONOUNS if pronoun.referent != "我")


class Grammar:
    """Generates whole sentences: statements, questions and joined clauses."""

    def __init__(self, seed: str) -> None:
        self.rng = Sampler(seed)
        self.detail = 0.0

    def sentence(self) -> Phrase:
        self.detail = self.rng.choice(DETAIL_PROBABILITIES)
        draw = self.rng.random()
        if draw < 0.08:
            phrase, punctuation = self._feeling(), ".。"
        elif draw < 0.30:
            phrase, punctuation = self._question(), "?？"
        else:
            phrase, punctuation = self._statements(), ".。"
        return Phrase(
            phrase.en[0].upper() + phrase.en[1:] + punctuation[0], phrase.zh + punctuation[1]
        )

    def _feeling(self) -> Phrase:
        """Return the shortest kind of sentence, such as "I love you"."""
        noun_phrases = NounPhrases(self.rng, 0)
        subject, target = noun_phrases.pronoun().subject, noun_phrases.pronoun().object
        verb = self.rng.choice(lexicon.FEELINGS)
        return Clause(subject, verb, STATE, target, self.rng.bernoulli(0.2)).statement()

    def _statements(self) -> Phrase:
        phrase = self._statement()
        for link in Phrase("and", ""), Phrase("but", "但是"):
            if self.rng.bernoulli(self.detail):
                more = self._statement()
                phrase = Phrase(
                    f"{phrase.en}, {link.en} {more.en}", f"{phrase.zh}，{link.zh}{more.zh}"
                )
        return phrase

    def _statement(self) -> Phrase:
        if not self.rng.bernoulli(self.detail):
            return self._declarative(ASPECTS)
        if self.rng.bernoulli(0.6):
            effect, cause = self._declarative(ASPECTS), self._declarative((STATE, QUALITY, PAST))
            return Phrase(f"{effect.en} because {cause.en}", f"因为{cause.zh}，所以{effect.zh}")
        condition, result = (
            self._declarative((STATE, QUALITY, WISH)),
            self._declarative((FUTURE,), "就"),
        )
        return Phrase(f"if {condition.en}, {result.en}", f"如果{condition.zh}，{result.zh}")

    def _declarative(self, aspects: Sequence[Aspect], adverb: str = "") -> Phrase:
        clause = self._clause(aspects, negative=self.rng.bernoulli(0.25))
        return clause.statement(adverb)

    def _question(self) -> Phrase:
        generators = (
            self._yes_no,
            self._yes_no,
            self._who,
            self._what,
            self._why,
            self._where_or_when,
        )
        return self.rng.choice(generators)()

    def _yes_no(self) -> Phrase:
        clause = self._clause(ASPECTS, question=True)
        return Phrase(clause.inverted(), clause.chinese() + "吗")

    def _why(self) -> Phrase:
        clause = self._clause(
            (PAST, WISH, HABIT, STATE), question=True, negative=self.rng.bernoulli(0.5)
        )
        return Phrase(f"why {clause.inverted()}", clause.chinese("为什么"))

    def _who(self) -> Phrase:
        clause = self._clause((*EVENTS, ONGOING, STATE))
        clause.subject = Phrase("who", "谁")
        return clause.statement()

    def _what(self) -> Phrase:
        """Ask for the object. English fronts the question word, and Chinese leaves it in place."""
        clause = self._clause((*EVENTS, ONGOING, STATE), question=True)
        noun = self.rng.choice(clause.verb.objects)
        if noun in lexicon.PEOPLE:
            word = Phrase("who", "谁")
        elif Form.COUNTED in clause.verb.forms & clause.aspect.forms and self.rng.bernoulli(0.5):
            word = Phrase(f"how many {noun.plural}", f"几{noun.measure_word}{noun.zh}")
        else:
            word = Phrase("what", "什么")
        clause.object = Phrase("", word.zh)
        return Phrase(f"{word.en} {clause.inverted()}", clause.chinese())

    def _where_or_when(self) -> Phrase:
        clause = self._clause(EVENTS, question=True)
        if self.rng.bernoulli(0.5):
            word, adverb, clause.place = "where", "", Phrase("", "在哪里")
        else:
            word, adverb, clause.time = "when", "什么时候", EMPTY
        # The circumstances of a past event are asked with 是…的, in place of 了.
        chinese = clause.chinese("是" * (clause.aspect is PAST) + adverb, completed="的")
        return Phrase(f"{word} {clause.inverted()}", chinese)

    def _clause(
        self, aspects: Sequence[Aspect], *, negative: bool = False, question: bool = False
    ) -> Clause:
        rng, noun_phrases = self.rng, NounPhrases(self.rng, self.detail)
        aspect = rng.choice(aspects)
        if aspect is QUALITY and rng.bernoulli(0.6):
            noun = rng.choice(lexicon.THINGS)
            quality = rng.choice(noun.qualities)
            return Clause(noun_phrases.definite(noun), lexicon.BE, aspect, quality, negative)
        subject = noun_phrases.subject(QUESTION_SUBJECTS if question else lexicon.PRONOUNS)
        if aspect is QUALITY:
            return Clause(subject, lexicon.BE, aspect, rng.choice(lexicon.MOODS), negative)

        verb = rng.choice(lexicon.STATES if aspect is STATE else lexicon.ACTIONS)
        if aspect is PAST and verb.past == verb.base and not (negative or question):
            aspect = ONGOING  # "I read it" does not show its tense.
        # 我没买三本书 would deny the number, not the buying.
        forms = aspect.forms & UNCOUNTED if negative or question else aspect.forms
        if aspect is STATE:
            return Clause(subject, verb, aspect, noun_phrases.object(verb, forms), negative)

        clause = Clause(subject, verb, aspect, EMPTY, negative)
        if aspect.times and rng.bernoulli(0.3 + self.detail):
            clause.time = rng.choice(aspect.times)
        if rng.bernoulli(0.2 + self.detail):
            clause.place = rng.choice(verb.places)
        if aspect is not ONGOING and rng.bernoulli(self.detail):
            other = noun_phrases.someone(plain=True)
            clause.company = Phrase(f"with {other.en}", f"和{other.zh}一起")
        # After a relative clause, these could be read as part of it.
        plain = any(part is not EMPTY for part in (clause.time, clause.place, clause.company))
        clause.object = noun_phrases.object(verb, forms, plain=plain)
        return clause
