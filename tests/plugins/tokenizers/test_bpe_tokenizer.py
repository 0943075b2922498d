import os
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from plait import PlaitError
from plait_tokenizers import Bpe
from plait_tokenizers.subwords import learn_merges

LITERALS = ["</s>", "<pad>", "<unk>", "<0x41>", "[MASK]", "▁", " ", "  ", "\t", "\xa0", "\r\n"]
CORPUS = ["dogs chase dogs, cats chase cats.", "我爱你。你爱我。", *LITERALS] * 2
quick = settings(derandomize=True, deadline=None, max_examples=200)


def fitted(texts, **options):
    tokenizer = Bpe(Bpe.Options(**options))
    tokenizer.fit(texts)
    return tokenizer


def pieces(tokenizer, text):
    return tokenizer.pieces(tokenizer.encode([text])[0])


@pytest.fixture(scope="module")
def bpe():
    return fitted(CORPUS)


def recounted_merges(frequencies):
    """The algorithm as the paper gives it: count every pair afresh at each step."""
    words = [(list(word), count) for word, count in frequencies.items()]
    while True:
        counts = Counter(pair for word, count in words for pair in list(pairwise(word)) * count)
        best = min(counts, key=lambda pair: (-counts[pair], pair), default=None)
        if counts[best] < 2:
            return
        yield counts[best], best
        for word, _ in words:
            for place in range(len(word)):
                if tuple(word[place : place + 2]) == best:
                    word[place : place + 2] = ["".join(best)]


@quick
@given(st.dictionaries(st.text("abc", max_size=12), st.integers(1, 5), max_size=8))
def test_bpe_merges_match_brute_force(frequencies):
    assert list(learn_merges(frequencies)) == list(recounted_merges(frequencies))


@quick
@given(st.lists(st.text() | st.sampled_from([*LITERALS, "dogs", "我"])).map("".join))
@example("a  b…，２ 🙂")
@example(" 我 ")
@example("\0\ufeff\ufffd\u2028")
def test_any_text_decodes_back_exactly(bpe, text):
    (ids,) = bpe.encode([text])
    assert bpe.decode([ids]) == [text]
    assert bpe.vocabulary.control.isdisjoint(ids)


@settings(quick, max_examples=40)
@given(st.lists(st.text(), max_size=3), st.integers(260, 300))
def test_any_corpus_trains(texts, size):
    tokenizer = fitted(texts * 2, vocab_size=size)
    assert tokenizer.vocabulary.size <= size
    assert tokenizer.decode(tokenizer.encode([*texts, "new é"])) == [*texts, "new é"]


def test_the_first_word_is_like_any_other_and_punctuation_stands_apart(bpe):
    assert pieces(bpe, "cats chase cats.") == ["▁cats", "▁chase", "▁cats", "."]
    assert pieces(bpe, "我爱你。我爱你") == ["我爱你", "。", "我爱你"]


def test_rare_characters_give_way_to_common_words():
    rare = [chr(0x4E00 + offset) for offset in range(500)]
    tokenizer = fitted([*rare, *["the 猫"] * 10], vocab_size=300)
    assert tokenizer.vocabulary.size == 300
    assert pieces(tokenizer, "the 猫") == ["▁the", "▁猫"]
    assert tokenizer.decode(tokenizer.encode(rare)) == rare


def test_half_a_character_decodes_as_a_replacement(bpe):
    (ids,) = bpe.encode(["dogs🙂"])
    assert bpe.pieces(ids) == ["▁dogs", "<0xF0>", "<0x9F>", "<0x99>", "<0x82>"]
    assert bpe.decode([ids[:-1]]) == ["dogs\ufffd"]


def test_too_small_a_vocabulary_is_refused():
    with pytest.raises(PlaitError, match=r"vocab_size: 100 is too small.*260"):
        Bpe(Bpe.Options(vocab_size=100))


def test_another_process_learns_the_same_vocabulary(bpe, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir()
    there.mkdir()
    bpe.save(here)
    script = (
        "import pathlib, sys; from plait_tokenizers import Bpe; bpe = Bpe(Bpe.Options()); "
        f"bpe.fit({CORPUS!a}); bpe.save(pathlib.Path(sys.argv[1]))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", script, there], env=environment, check=True)
    (saved,) = here.iterdir()
    assert saved.read_bytes() == (there / saved.name).read_bytes()
