import hashlib
import re
from collections import Counter
from statistics import median

import pytest

from plait import PlaitError
from plait_recipes import Quickstart, Recall, formats


def pairs(**options):
    rows = Quickstart(Quickstart.Options(**options), ("source", "target")).read()
    return [(row["source"], row["target"]) for row in rows]


@pytest.fixture(scope="module")
def train():
    return pairs()


def test_the_first_example_is_frequent_in_train(train):
    assert len(train) == 12_000
    assert train[0] == ("I love you.", "我爱你。")
    assert Counter(train)[train[0]] >= 5


def test_each_sentence_has_one_translation(train):
    assert len(dict(train)) == len(set(train))


def test_splits_share_no_sentence_whatever_the_seed(train):
    valid, test = dict(pairs(split="valid", size=300)), dict(pairs(split="test", size=500, seed=1))
    assert (len(valid), len(test)) == (300, 500)
    assert not valid.keys() & test.keys()
    assert not dict(train).keys() & (valid.keys() | test.keys())


def test_most_sentences_are_short_and_some_are_long(train):
    lengths = [len(english.split()) for english, _ in train]
    assert (min(lengths), max(lengths)) == (3, 40)
    assert median(lengths) < 10
    assert sum(length > 20 for length in lengths) > len(lengths) / 20
    assert {len(en.split()) for en, _ in pairs(size=20, min_words=12, max_words=13)} == {12, 13}


def test_the_vocabulary_is_small(train):
    words = {word for english, _ in train for word in re.findall("[a-z]+", english.lower())}
    assert 150 <= len(words) <= 250


def test_the_corpus_is_the_same_on_every_platform(train):
    """A deliberate change to the grammar changes this digest, and the demo's scores."""
    text = "\n".join(f"{english}\t{chinese}" for english, chinese in train)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "9f2176b5b3b41579"
    assert pairs(size=50) == train[:50] != pairs(size=50, seed=1)


@pytest.mark.parametrize(
    ("english", "chinese"),
    [
        (r"^I \w+ed .* at home yesterday\.", r"^我昨天.*在家.+了"),
        (r"\btwo books", "两本书"),
        (r"the second cup of tea", "第二杯茶"),
        (r"twelve ", "十二[本个根]"),
        (r"\ba cat\b", "一只猫"),
        (r"\ba car\b", "一辆汽车"),
        (r"did not", "没"),
        (r"not have", "没有"),
        (r"not love", "不爱"),
        (r"will not", "不会"),
        (r"(am|is|are) eating", "正在.*吃"),
        (r"the boy who", "的那个男孩"),
        (r"that she bought", "她买的那"),
        (r"teacher's", "老师的"),
        (r"^(Do|Does|Did|Will|Is|Are) ", "吗？$"),
        (r"^What ", "什么？$"),
        (r"^How many dogs", "几只狗？$"),
        (r"^Where did", "是.*在哪里.+的"),
        (r" because ", "因为.+，所以"),
        (r"^If ", "^如果.+，.+就"),
        (r", but ", "，但是"),
    ],
)
def test_constructions_are_translated(train, english, chinese):
    translations = [zh for en, zh in train if re.search(english, en)]
    assert translations
    assert [zh for zh in translations if not re.search(chinese, zh)] == []


@pytest.mark.parametrize(
    "mistake",
    [
        r"(^|, (and |but )?|because )(he|she) (do|are|am|like|love|have|want)\b",
        r"(^|, (and |but )?|because )(I|we|you|they) (does|is|likes|loves|has|wants)\b",
        r"\ba [aeiou]|\ban [^aeiou]|  | [.,?]|childs|glasss",
        r"(?<![十第])二[本个只杯辆位]|[十第]两|不有|在在|没[买卖吃喝读写]了",
    ],
)
def test_common_mistakes_are_absent(train, mistake):
    assert [text for pair in train for text in pair if re.search(mistake, text, re.I)] == []


def test_only_the_fields_asked_for_are_given():
    assert list(Quickstart(Quickstart.Options(size=1), ("target",)).read()) == [
        {"target": "我爱你。"}
    ]
    with pytest.raises(PlaitError, match="no label"):
        Quickstart(Quickstart.Options(), ("source", "label"))


def test_impossible_requests_are_refused(monkeypatch):
    with pytest.raises(PlaitError, match="min_words: must be at most `max_words`"):
        pairs(min_words=9, max_words=8)
    monkeypatch.setattr(formats, "MAX_REJECTIONS", 500)
    with pytest.raises(PlaitError, match="too few test sentences of 3 to 3 words"):
        pairs(split="test", size=10_000, max_words=3)


def test_recall_targets_the_first_letter_after_every_lag():
    options = Recall.Options(size=200, min_lag=2, max_lag=5)
    rows = list(Recall(options, ("source", "target")).read())
    assert len(rows) == 200
    assert all(re.fullmatch(rf"{row['target']}( [a-h])+", row["source"]) for row in rows)
    assert {row["target"] for row in rows} == set("ABCDEFGH")
    assert {len(row["source"].split()) - 1 for row in rows} == {2, 3, 4, 5}
