"""What holds for `bpe`, `word` and `char` alike."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait import PlaitError
from plait.interfaces import Vocabulary
from plait_tokenizers import Bpe, Char, Word

CONTROLS = "<pad> <s> </s> <unk> [MASK]"
CORPUS = ["The cat sat on the mat.", 'He said: "the cats sat."', "Café ２", CONTROLS] * 3
each_kind = pytest.mark.parametrize("kind", [Bpe, Word, Char])


def fitted(kind, texts=CORPUS, **options):
    tokenizer = kind(kind.Options(**options))
    tokenizer.fit(iter(texts))
    return tokenizer


@pytest.mark.parametrize(
    ("kind", "options"), [(Bpe, {}), (Char, {}), (Word, {}), (Word, {"split": "whitespace"})]
)
def test_text_never_becomes_a_special_token(kind, options):
    tokenizer = fitted(kind, **options)
    ids = tokenizer.encode([CONTROLS])
    assert tokenizer.vocabulary == Vocabulary(tokenizer.vocabulary.size, 0, 1, 2, 3)
    assert min(ids[0]) > 3
    assert tokenizer.decode(ids) == [CONTROLS]


@each_kind
def test_special_tokens_decode_to_nothing_but_unknown_shows(kind):
    tokenizer = fitted(kind)
    assert tokenizer.decode([[1, 2, 0], [], [1, 3, 2]]) == ["", "", "<unk>"]
    assert tokenizer.pieces([0, 1, 2, 3]) == ["<pad>", "<s>", "</s>", "<unk>"]
    assert tokenizer.encode([""]) == [[]]
    assert tokenizer.encode([]) == []


@each_kind
def test_normalisation_is_declared_and_saved(kind, tmp_path, capfd):
    plain = fitted(kind)
    assert plain.decode(plain.encode(["Café ２"])) == ["Café ２"]
    fitted(kind, lowercase=True, normalize="nfkc").save(tmp_path)
    loaded = kind(kind.Options())
    loaded.load(tmp_path)
    assert loaded.decode(loaded.encode(["CAFE\u0301 ２"])) == ["café 2"]
    assert capfd.readouterr() == ("", "")


@each_kind
def test_the_order_of_the_corpus_does_not_matter(kind):
    forward, backward = fitted(kind), fitted(kind, CORPUS[::-1])
    every_id = range(forward.vocabulary.size)
    assert forward.pieces(every_id) == backward.pieces(every_id)


@each_kind
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "[]", "corrupted"),
        (lambda text: text.replace('"tokens": [', '"tokens": ["new", '), "has changed"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "Upgrade"),
    ],
)
def test_a_corrupted_file_is_reported(kind, damage, message, tmp_path):
    fitted(kind).save(tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_text(damage(file.read_text("utf-8")), "utf-8")
    with pytest.raises(PlaitError, match=f"{file.name}.*{message}"):
        kind(kind.Options()).load(tmp_path)


@each_kind
def test_misuse_is_explained(kind, tmp_path):
    with pytest.raises(PlaitError, match="`fit` or `load`"):
        kind(kind.Options()).encode(["a"])
    with pytest.raises(PlaitError, match="cannot be read"):
        kind(kind.Options()).load(tmp_path)
    with pytest.raises(PlaitError, match="not valid Unicode"):
        fitted(kind).encode(["caf\udce9"])
    fitted(Word if kind is Char else Char).save(tmp_path)
    with pytest.raises(PlaitError, match=f"not {kind.name}"):
        kind(kind.Options()).load(tmp_path)


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_characters_round_trip(text):
    tokenizer = fitted(Char, [text])
    (ids,) = tokenizer.encode([text])
    assert len(ids) == len(text)
    assert tokenizer.decode([ids]) == [text]


def test_rare_tokens_are_unknown():
    for options in {"vocab_size": 6}, {"min_count": 2}:
        tokenizer = fitted(Char, ["cbbaaa"], **options)
        assert tokenizer.encode(["abc"]) == [[4, 5, 3]]
        assert tokenizer.decode([[4, 5, 3]]) == ["ab<unk>"]
    with pytest.raises(PlaitError, match="`min_count` to 3"):
        fitted(Char, ["cbbaaa"], min_count=4)
