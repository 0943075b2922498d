import json

import pytest
import sentencepiece

from plait import PlaitError
from plait.interfaces import Vocabulary
from plait_tokenizers import FileTokenizer, SentencePiece


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("spm") / "letters"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a cat"]), model_prefix=prefix, model_type="char", minloglevel=2
    )
    return f"{prefix}.model"


def opened(**options):
    tokenizer = SentencePiece(SentencePiece.Options(**options))
    tokenizer.fit([])
    return tokenizer


def test_the_models_own_ids_are_kept_and_a_saved_copy_stands_alone(model, tmp_path):
    opened(path=model).save(tmp_path)
    tokenizer = SentencePiece(SentencePiece.Options(path="gone"))
    tokenizer.load(tmp_path)
    text = "a  ｃat 猫猫"
    assert tokenizer.encode([text]) == [sentencepiece.SentencePieceProcessor(model).encode(text)]
    assert tokenizer.vocabulary == Vocabulary(8, pad=7, bos=1, eos=2, unk=0)
    assert tokenizer.decode([[1, *tokenizer.encode(["a cat"])[0], 2, 7]]) == ["a cat"]
    slices = [text[start:end].strip() for start, end in tokenizer.spans([text])[0]]
    assert slices == ["", "a", "", "ｃ", "a", "t", "", "猫猫"]
    with pytest.raises(PlaitError, match="holds a sentencepiece tokenizer"):
        FileTokenizer(FileTokenizer.Options(path=str(tmp_path))).fit([])


def test_other_ids_can_be_given_and_text_is_never_a_special_token(model, tmp_path):
    tokens = ["</s>", "<unk>", "▁", "a", ">>de<<", "<pad>"]
    (tmp_path / "ids.json").write_text(json.dumps({each: n for n, each in enumerate(tokens)}))
    tokenizer = opened(path=model, ids=str(tmp_path / "ids.json"), bos="<pad>", pad="<pad>")
    assert tokenizer.vocabulary == Vocabulary(6, pad=5, bos=5, eos=0, unk=1)
    assert tokenizer.encode([">>de<< at</s>"]) == [[4, 2, 3, 1, 1]]


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_a_bad_file_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "bad.spm").write_bytes(content)
    with pytest.raises(PlaitError, match=r"bad\.spm: cannot be read"):
        opened(path=str(tmp_path / "bad.spm"))
