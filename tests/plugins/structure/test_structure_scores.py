import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait_structure import entities
from plait_structure.answers import compare, detect_languages, pack_answers
from plait_structure.entities import Scheme
from plait_structure.splitting import RULES, find_words

QUICK = settings(derandomize=True, deadline=None, max_examples=60)
TAG = st.sampled_from(["O", *(f"{role}-{kind}" for role in "BIES" for kind in ("X", "a-b"))])
find_entities = Scheme(["B-X"]).entities


@QUICK
@given(st.lists(st.lists(st.tuples(TAG, TAG), min_size=1, max_size=8), min_size=1, max_size=4))
def test_entity_f1_is_seqevals(sentences):
    from seqeval.metrics.sequence_labeling import get_entities, precision_recall_fscore_support

    found, gold = ([[pair[side] for pair in each] for each in sentences] for side in (0, 1))
    for tags in gold:
        assert find_entities(tags) == [(kind, a, b + 1) for kind, a, b in get_entities(tags)]
    counts, _ = entities.entity_counts([*map(find_entities, found)], [*map(find_entities, gold)])
    theirs = precision_recall_fscore_support(gold, found, average="micro", zero_division=0)
    ours = [*entities.precision_recall(counts.sum(0)).values(), entities.f1(counts.sum(0))]
    assert ours == pytest.approx([100 * each for each in theirs[:3]])


@QUICK
@given(st.lists(TAG), st.sampled_from(["BI", "BIES", "BILU", "BMES"]))
def test_converting_the_tagging_scheme_keeps_the_entities(tags, letters):
    spelt = Scheme([f"{letter}-X" for letter in letters]).convert(tags)
    assert find_entities(spelt) == find_entities(tags)
    assert {tag[0] for tag in spelt} <= {"O", *letters}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("O B-PER", True),
        ("O B I", True),
        ("O B-X I-X X", True),
        ("O PER LOC", True),
        ("o b-per", True),
        ("_ SpaceAfter=No NE=B-PER", True),
        ("0 1 2", False),
        ("n v m b e i o s u l a d p q r c nr ns vn", False),
        ("_ Case=I|Gender=M Case=Nom|Gender=F", False),
        ("NOUN VERB", False),
        ("N V O S L A D", False),
    ],
)
def test_entity_tags_are_told_from_parts_of_speech(labels, expected):
    assert Scheme(labels.split()).marks_entities == expected


@pytest.mark.parametrize(
    ("context", "found", "gold", "exact", "f1"),
    [
        ("in English", "The Denver  Broncos!", ["denver broncos"], 1, 1),
        ("in English", "Denver", ["Panthers", "Denver Broncos"], 0, 2 / 3),
        ("in English", "go go go", ["go go on now"], 0, 4 / 7),
        ("in English", "", [], 1, 1),
        ("in English", "x", [], 0, 0),
        ("in English", "", ["x"], 0, 0),
        ("the word 元朝 in English", "元", ["元朝"], 0, 0),
        ("这是中文", "《黑豹队》。", ["黑豹 队"], 1, 1),
        ("这是中文", "308分", ["丢了 308 分"], 0, 2 / 3),
    ],
)
def test_squad_f1_and_exact_match_by_hand(context, found, gold, exact, f1):
    row = {"context": context, "answers": pack_answers((text, 0) for text in gold)}
    [language] = detect_languages([context])
    scored = compare(found, row, None if language == "en" else language)
    assert scored == pytest.approx({"exact_match": exact, "f1": f1})


def words(text, rule):
    return [text[start:end] for start, end in find_words(text, rule)]


@QUICK
@given(st.text("aZé9 \t.'-$^_“—€🙂"))
def test_the_default_words_are_berts(text):
    from tokenizers.pre_tokenizers import BertPreTokenizer

    assert words(text, "punctuation") == [w for w, _ in BertPreTokenizer().pre_tokenize_str(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I can't, and O'Neil's dog cannot...", "I ca n't , and O'Neil 's dog can not ..."),
        (
            "Dr. Li paid $1,000.50 in the U.S. (twice)!",
            "Dr. Li paid $ 1,000.50 in the U.S. ( twice ) !",
        ),
        (
            "@bo see https://a.org/x?y=1. #wow :) a@b.co",
            "@bo see https://a.org/x?y=1 . #wow :) a@b.co",
        ),
        ("well-known北京👍🏽", "well - known 北 京 👍🏽"),
    ],
)
def test_english_is_split_as_in_treebanks(text, expected):
    assert words(text, "english") == expected.split()


@QUICK
@given(st.text("an't sİ.@#:/1中\u0301🙂\t"), st.sampled_from(list(RULES)))
def test_splitting_loses_no_character(text, rule):
    assert "".join(words(text, rule)) == "".join(text.split())
