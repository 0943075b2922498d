import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait_tokenizers import Bpe, Char, FileTokenizer, Word, WordPiece

TEXTS = ["low lower lowest, newer newest!", "wide wider widest [low]", "猫 lows"] * 3


def fitted(kind, **options):
    tokenizer = kind(kind.Options(**options))
    tokenizer.fit(TEXTS)
    return tokenizer


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("lowerstnidz", min_size=1, max_size=9), max_size=5))
def test_each_word_takes_its_longest_pieces_first(words):
    tokenizer = fitted(WordPiece, vocab_size=30)
    known = set(tokenizer.pieces(range(tokenizer.vocabulary.size)))

    def split(rest, prefix=""):
        ends = [n for n in range(1, len(rest) + 1) if prefix + rest[:n] in known]
        if not ends:
            return ["[UNK]"] if rest else []
        return [prefix + rest[: ends[-1]], *split(rest[ends[-1] :], "##")]

    by_word = [["[UNK]"] if "[UNK]" in (own := split(word)) else own for word in words]
    text = " ".join(words)
    assert tokenizer.pieces(tokenizer.encode([text])[0]) == [p for own in by_word for p in own]
    assert "".join(text[a:b] for a, b in tokenizer.spans([text])[0]) == "".join(words)


def test_text_never_becomes_a_special_token():
    tokenizer = fitted(WordPiece)
    [ids] = tokenizer.encode(["[MASK] [SEP] ##er lower,猫"])
    assert set(ids) & tokenizer.vocabulary.control == {tokenizer.vocabulary.unk}
    assert tokenizer.decode([[4, *ids[-3:], 2]]) == ["lower , 猫"]


def test_the_order_of_the_corpus_does_not_matter():
    other = WordPiece(WordPiece.Options(vocab_size=30))
    other.fit(reversed(TEXTS))
    assert other.pieces(range(30)) == fitted(WordPiece, vocab_size=30).pieces(range(30))


def checkpoint(folder):
    (folder / "tokenizer.json").write_text(json.dumps(fitted(WordPiece).as_tokenizer_json()))
    return fitted(FileTokenizer, path=str(folder / "tokenizer.json"))


@pytest.mark.parametrize("kind", [Bpe, WordPiece, Word, Char, checkpoint])
def test_a_vocabulary_grows_and_keeps_its_ids(kind, tmp_path):
    tokenizer = checkpoint(tmp_path) if kind is checkpoint else fitted(kind)
    size, text = tokenizer.vocabulary.size, "lowerest 狗"
    pieces, [before] = tokenizer.pieces(range(size)), tokenizer.encode([text])
    tokenizer.grow([text] * 3, 20)
    [after] = tokenizer.encode([text])
    assert size < tokenizer.vocabulary.size <= size + 20
    assert tokenizer.pieces(range(size)) == pieces
    assert max(after) >= size and len(after) <= len(before)
    (saved := tmp_path / "saved").mkdir()
    tokenizer.save(saved)
    again = type(tokenizer)(tokenizer.options)
    again.load(saved)
    assert again.encode([text]) == [after]
    assert again.decode([after])[0].startswith("lowerest")


@pytest.mark.parametrize("kind", [Bpe, WordPiece, Word, Char])
def test_backward_gives_the_same_tokens_in_reverse(kind):
    backward = fitted(kind, backward=True)
    [ids] = backward.encode(["low newest"])
    assert ids[::-1] == fitted(kind).encode(["low newest"])[0]
    assert backward.decode([ids]) == ["low newest"]


def test_growing_the_vocabulary_keeps_the_splitting_of_unspaced_scripts():
    tokenizer = WordPiece(WordPiece.Options())
    tokenizer.fit(["แมวกินปลา 猫吃鱼"] * 2)
    texts = ["แมวกินปลา", "猫吃鱼"]
    before = tokenizer.encode(texts)
    tokenizer.grow(["dogs dogs"], 10)
    assert tokenizer.encode(texts) == before
    assert tokenizer.decode(before) == texts
