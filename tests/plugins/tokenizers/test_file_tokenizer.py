import json

import pytest

from plait import PlaitError
from plait.interfaces import Vocabulary
from plait_tokenizers import Bpe, Char, FileTokenizer, Word


def numbered(tokens):
    return {token: id_ for id_, token in enumerate(tokens.split())}


def specials(ids):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return [{"id": id_, "content": token, "special": True, **flags} for token, id_ in ids.items()]


BERT = {
    "added_tokens": specials(numbered("[PAD] [UNK] [CLS] [SEP] [MASK]")),
    "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    "model": {
        "type": "WordPiece",
        "vocab": numbered("[PAD] [UNK] [CLS] [SEP] [MASK] [ ] MASK dog ##s"),
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
BYTES = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
GPT = {
    "added_tokens": specials({"<|endoftext|>": 258}),
    "pre_tokenizer": BYTE_LEVEL,
    "decoder": BYTE_LEVEL,
    "model": {
        "type": "BPE",
        "vocab": numbered(" ".join(BYTES) + " Ã© Ġa"),
        "merges": ["Ã ©", "Ġ a"],
    },
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
T5 = {
    "added_tokens": specials(numbered("<pad> </s> <unk>")),
    "pre_tokenizer": METASPACE,
    "decoder": METASPACE,
    "model": {
        "type": "Unigram",
        "unk_id": 2,
        "vocab": [["<pad>", 0.0], ["</s>", 0.0], ["<unk>", 0.0], *([c, -2.0] for c in "▁</s>")],
    },
}
STEPS = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], True)
UNCASED = {"normalizer": {"type": "BertNormalizer", **STEPS}}
WORDS = {
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": numbered("a ? STOP"), "unk_token": "?"},
}


def from_path(path, **options):
    tokenizer = FileTokenizer(FileTokenizer.Options(path=str(path), **options))
    tokenizer.fit([])
    return tokenizer


@pytest.fixture
def opened(tmp_path):
    def open_(specification, **options):
        (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0"} | specification))
        return from_path(tmp_path / "tokenizer.json", **options)

    return open_


def test_word_pieces_keep_their_ids_and_nothing_is_added_or_cut(opened):
    tokenizer = opened(BERT)
    assert tokenizer.vocabulary == Vocabulary(10, pad=0, bos=2, eos=3, unk=1, mask=4)
    assert tokenizer.encode(["dogs [MASK] cat"]) == [[8, 9, 5, 7, 6, 1]]
    assert tokenizer.decode([[2, 8, 9, 1, 4, 3, 0]]) == ["dogs <unk> [MASK]"]
    assert tokenizer.pieces([2, 8, 9]) == ["[CLS]", "dog", "##s"]


def test_missing_special_tokens_are_added_and_bytes_are_readable(opened):
    tokenizer = opened(GPT)
    assert tokenizer.vocabulary == Vocabulary(261, pad=259, bos=260, eos=258, unk=None)
    (ids,) = tokenizer.encode(["é a<|endoftext|>"])
    assert tokenizer.pieces([260, *ids[:3], 258]) == ["<s>", "é", "▁a", "<", "<|endoftext|>"]
    assert tokenizer.decode([[260, *ids, 258, 259]]) == ["é a<|endoftext|>"]


def test_a_unigram_model_encodes_typed_special_tokens_as_text(opened):
    tokenizer = opened(T5)
    assert tokenizer.encode(["</s>"]) == [[3, 4, 5, 6, 7]]
    assert tokenizer.decode([[3, 4, 5, 6, 7, 1]]) == ["</s>"]


@pytest.mark.parametrize(
    ("specification", "text", "slices"),
    [
        (BERT, " dogs  dog🙂dog[ 猫", ["dog", "s", "dog🙂dog", "[", "猫"]),
        (GPT, "é a  猫", ["é", "a", " ", " ", "猫", "猫", "猫"]),
        (T5, "s🙂🙂s  /", ["", "s", "🙂🙂", "s", " ", " ", "/"]),
        (BERT | UNCASED, "Doǵ 猫 Dog\u0301 ǅ DOGS", ["Doǵ", "猫", "Dog", "ǅ", "DOG", "S"]),
        (T5 | {"normalizer": {"type": "NFKC"}}, "s℀s", ["", "s", "℀", "℀", "℀", "s"]),
        (BERT, "▁ 猫 dog", ["▁", "猫", "dog"]),
        (WORDS, "cat  a a,", ["cat", "a", "a,"]),
    ],
)
def test_spans_are_slices_of_the_text(opened, specification, text, slices):
    (spans,) = opened(specification).spans([text])
    assert [text[start:end] for start, end in spans] == slices


def test_special_tokens_are_added_by_the_post_processor_template(opened):
    assert opened(BERT).frame([8], [9]) == ([2, 8, 3, 9, 3], [None, 0, None, 1, None])
    roberta = BERT | {"post_processor": BERT["post_processor"] | {"type": "RobertaProcessing"}}
    assert opened(roberta).frame([8], [9]) == ([2, 8, 3, 3, 9, 3], [None, 0, None, None, 1, None])
    assert opened(GPT | {"post_processor": BYTE_LEVEL}).frame([8, 9]) == ([8, 9], [0, 0])
    assert opened(WORDS, eos="STOP").frame([0]) == ([4, 0, 2], [None, 0, None])


def test_special_tokens_can_be_named(opened):
    tokenizer = opened(WORDS, eos="STOP")
    assert tokenizer.vocabulary == Vocabulary(5, pad=3, bos=4, eos=2, unk=1)
    assert tokenizer.encode(["a STOP"]) == [[0, 1]]
    with pytest.raises(PlaitError, match=r"tokenizer\.json: the eos token 'END' is not in"):
        opened(WORDS, eos="END")
    with pytest.raises(PlaitError, match="already the unknown token"):
        opened(WORDS, eos="?")


def test_special_tokens_can_share_an_id_and_size_pads_the_vocabulary(opened):
    tokenizer = opened(GPT, pad=258, bos=258, eos="<|endoftext|>", size=264)
    assert tokenizer.vocabulary == Vocabulary(264, pad=258, bos=258, eos=258, unk=None)
    assert tokenizer.decode([[258, 257, 263]]) == [" a"]
    with pytest.raises(PlaitError, match="261 tokens, more than the vocabulary size of 259"):
        opened(GPT, size=259)


@pytest.mark.parametrize("specification", [BERT, GPT, T5, WORDS])
def test_a_file_written_by_the_installed_library_reads_the_same(opened, specification, tmp_path):
    import tokenizers

    original = opened(specification)
    tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).save(str(tmp_path / "b.json"))
    rewritten = from_path(tmp_path / "b.json")
    texts = ["dogs é a </s> [MASK] <|endoftext|>"]
    ids = original.encode(texts)
    assert rewritten.vocabulary == original.vocabulary
    assert rewritten.encode(texts) == ids
    assert rewritten.pieces(ids[0]) == original.pieces(ids[0])


def test_the_saved_copy_stands_alone(opened, tmp_path):
    original = opened(WORDS, eos="STOP")
    (tmp_path / "run").mkdir()
    original.save(tmp_path / "run")
    (tmp_path / "tokenizer.json").unlink()
    loaded = FileTokenizer(original.options)
    loaded.load(tmp_path / "run")
    assert loaded.vocabulary == original.vocabulary
    assert loaded.encode(["a b"]) == [[0, 1]]


@pytest.mark.parametrize("kind", [Bpe, Word, Char])
def test_another_runs_tokenizer_is_reused(kind, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    original = kind(kind.Options(lowercase=True))
    original.fit(["A dog, a dog."])
    original.save(first)
    from_path(first).save(second)
    assert from_path(second).encode(["A DOG!"]) == original.encode(["a dog!"])
    with pytest.raises(PlaitError, match=r"Point `path` at .*first or .*second"):
        from_path(tmp_path)
    with pytest.raises(PlaitError, match="tokenizer are fixed"):
        from_path(first, eos="dog")


@pytest.mark.parametrize("content", [None, b"", b"\xff\x00\x01", b"[]", b'{"model": {"vocab": 3}}'])
def test_a_bad_file_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(PlaitError, match=r"bad\.json: "):
        from_path(tmp_path / "bad.json")
