"""The vocabulary of the quickstart grammar, and which words can be combined."""

from enum import Flag, auto
from typing import NamedTuple


class Phrase(NamedTuple):
    """A phrase in English and Chinese. `be` is the form of "to be" that agrees with it."""

    en: str
    zh: str
    be: str = "is"


class Form(Flag):
    """The forms of a noun phrase: "two books", "books" and "this book"."""

    COUNTED = auto()
    GENERIC = auto()
    DEFINITE = auto()
    ANY = COUNTED | GENERIC | DEFINITE


class Noun(NamedTuple):
    singular: str
    plural: str
    generic: str
    zh: str
    measure_word: str
    modifiers: tuple[Phrase, ...]
    """Attributive adjectives, which stand before the noun."""
    qualities: tuple[Phrase, ...]
    """Predicative adjectives, which follow "is"."""


class Verb(NamedTuple):
    base: str
    third: str
    past: str
    ing: str
    zh: str
    objects: tuple[Noun, ...]
    places: tuple[Phrase, ...]
    forms: Form


def phrases(table: str) -> tuple[Phrase, ...]:
    """Parse a list such as "last week 上个星期, yesterday 昨天"."""
    return tuple(Phrase(*entry.rsplit(" ", 1)) for entry in table.split(", ") if entry)


def nouns(table: str, modifiers: str, qualities: str) -> tuple[Noun, ...]:
    """Parse a list such as "book 本书, child/children 个孩子, cup of tea 杯茶".

    The first Chinese character of each entry is its measure word.
    """
    found = []
    for english, chinese, _ in phrases(table):
        singular, _, irregular = english.partition("/")
        head, of, mass = singular.partition(" of ")
        plural = irregular or f"{head}s{of}{mass}"
        adjectives = phrases(modifiers), phrases(qualities)
        found.append(Noun(singular, plural, mass or plural, chinese[1:], chinese[0], *adjectives))
    return tuple(found)


def action_verb(words: str, objects: tuple[Noun, ...], places: str) -> Verb:
    base, third, past, ing, zh = words.split()
    return Verb(base, third, past, ing, zh, objects, phrases(places), Form.ANY)


def stative_verb(words: str, objects: tuple[Noun, ...], forms: Form = Form.ANY) -> Verb:
    base, third, zh = words.split()
    return Verb(base, third, "", "", zh, objects, (), forms)


class Pronoun(NamedTuple):
    subject: Phrase
    object: Phrase
    possessor: Phrase
    referent: str
    """Pronouns with the same referent never share a clause, which rules out "I love us"."""


PRONOUNS = tuple(
    Pronoun(Phrase(subject, zh, be), Phrase(object_, zh), Phrase(possessor, zh), zh[0])
    for subject, object_, possessor, zh, be in [
        ("I", "me", "my", "我", "am"),
        ("we", "us", "our", "我们", "are"),
        ("you", "you", "your", "你", "are"),
        ("he", "him", "his", "他", "is"),
        ("she", "her", "her", "她", "is"),
        ("they", "them", "their", "他们", "are"),
    ]
)

MOOD_ADJECTIVES = "busy 忙, tired 累, happy 高兴, hungry 饿"
APPEARANCES = "new 新, old 旧, red 红色的, black 黑色的, white 白色的"
PRICES = "expensive 贵, cheap 便宜"

PARENTS = nouns("mother 位妈妈, father 位爸爸", "", MOOD_ADJECTIVES)
FAMILIAR = PARENTS + nouns("friend 个朋友", "", MOOD_ADJECTIVES)
STRANGERS = (
    *nouns("teacher 位老师, doctor 位医生", "young 年轻的", MOOD_ADJECTIVES),
    *nouns(
        "student 个学生, boy 个男孩, girl 个女孩, child/children 个孩子",
        "clever 聪明的",
        MOOD_ADJECTIVES,
    ),
)
PEOPLE = FAMILIAR + STRANGERS
MOODS = phrases(MOOD_ADJECTIVES)
ANIMALS = nouns(
    "cat 只猫, dog 只狗, bird 只鸟, horse 匹马",
    "small 小, black 黑, white 白",
    "cute 可爱, hungry 饿",
)
BOOKS = nouns(
    "book 本书, magazine 本杂志, novel 本小说", "new 新, old 旧", f"popular 受欢迎, {PRICES}"
)
LETTERS = nouns("letter 封信", "long 长", "important 重要")
FOOD = nouns(
    "apple 个苹果, egg 个鸡蛋, banana 根香蕉, cake 个蛋糕",
    "big 大, small 小",
    "delicious 好吃, fresh 新鲜",
)
DRINKS = nouns(
    "cup of tea 杯茶, cup of coffee 杯咖啡, glass of milk/glasses of milk 杯牛奶, "
    "bottle of beer 瓶啤酒",
    "",
    f"delicious 好喝, {PRICES}",
)
CLOTHES = nouns("shirt 件衬衫, coat 件外套, hat 顶帽子", APPEARANCES, f"beautiful 漂亮, {PRICES}")
DURABLES = nouns(
    "car 辆汽车, bicycle 辆自行车, computer 台电脑, table 张桌子, chair 把椅子, umbrella 把雨伞",
    APPEARANCES,
    f"heavy 重, {PRICES}",
)
GOODS = BOOKS + FOOD + DRINKS + CLOTHES + DURABLES
THINGS = GOODS + ANIMALS + LETTERS

HOME = "at home 在家"
CITIES = "in Beijing 在北京, in Shanghai 在上海"
SHOPS = f"at the shop 在商店, at the market 在市场, {CITIES}"
MEALS = f"{HOME}, in the kitchen 在厨房, at the restaurant 在饭馆, in the park 在公园"
DESKS = f"{HOME}, at school 在学校, in the library 在图书馆"
OUTSIDE = "in the park 在公园, in the garden 在花园"

BUY = action_verb("buy buys bought buying 买", GOODS + ANIMALS, SHOPS)
WRITE = action_verb("write writes wrote writing 写", LETTERS, DESKS)
ACTIONS = (
    BUY,
    WRITE,
    action_verb("sell sells sold selling 卖", BOOKS + FOOD + CLOTHES + DURABLES, SHOPS),
    action_verb("eat eats ate eating 吃", FOOD, MEALS),
    action_verb("drink drinks drank drinking 喝", DRINKS, MEALS),
    action_verb("read reads read reading 读", BOOKS + LETTERS, DESKS),
    action_verb("wash washes washed washing 洗", CLOTHES, HOME),
    action_verb("repair repairs repaired repairing 修", DURABLES, f"{HOME}, at school 在学校"),
    action_verb("feed feeds fed feeding 喂", ANIMALS, OUTSIDE),
    action_verb("draw draws drew drawing 画", ANIMALS, f"{OUTSIDE}, {HOME}"),
    action_verb("help helps helped helping 帮助", PEOPLE, DESKS),
    action_verb("visit visits visited visiting 看望", PEOPLE, CITIES),
)

LIKE = stative_verb("like likes 喜欢", PEOPLE + GOODS + ANIMALS, Form.GENERIC | Form.DEFINITE)
HAVE = stative_verb("have has 有", GOODS + ANIMALS, Form.COUNTED | Form.GENERIC)
FEELINGS = (
    LIKE,
    stative_verb("love loves 爱", PEOPLE),
    stative_verb("know knows 认识", PEOPLE),
    stative_verb("miss misses 想念", PEOPLE),
    stative_verb("trust trusts 信任", PEOPLE),
)
STATES = (
    *FEELINGS,
    HAVE,
    stative_verb("need needs 需要", GOODS),
    stative_verb("want wants 想要", GOODS + ANIMALS),
)
BE = Verb("", "", "", "", "", (), (), Form.ANY)
"""Chinese has no verb before an adjective, and English has only the auxiliary."""

# Two is 两 before a measure word, but 二 inside a longer number and in an ordinal.
FEW = phrases("two 两, three 三, four 四, five 五")
MANY = phrases("ten 十, twelve 十二, twenty 二十")
ORDINALS = phrases("the first 第一, the second 第二, the third 第三")
PAST_TIMES = phrases(
    "yesterday 昨天, last night 昨天晚上, this morning 今天早上, last week 上个星期"
)
FUTURE_TIMES = phrases("tomorrow 明天, tonight 今天晚上, next week 下个星期")
