"""A checkpoint that cannot read the training text is named, with one to use instead."""

import string

import pytest
import transformers

import plait

KNOWN = ["the", "card", "has", "not", "arrived", "好", "吃"]


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    folder = tmp_path_factory.mktemp("english")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *KNOWN, *string.ascii_lowercase]
    tokens += [f"##{each}" for each in string.ascii_lowercase] + [f"w{n}" for n in range(20_000)]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", "utf-8")
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(tokens), intermediate_size=4, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("The card has not arrived", None),
        ("好吃好吃好吃好吃好吃 kfc", None),
        ("退款还没到账", "100% of its tokens are unknown"),
        ("die karte ist weg", "cut into 3.5 pieces"),
    ],
)
def test_coverage_notice_names_a_multilingual_checkpoint(english, tmp_path, caplog, text, problem):
    (file := tmp_path / "train.tsv").write_text(f"text\tlabel\n{text}\ta\n{text}\tb\n", "utf-8")
    changes = {"init.from": str(english), "data": {"train": {"type": "tsv", "path": str(file)}}}
    plait.build(plait.Recipe.load("classify/pretrained", changes))
    assert ("paraphrase-multilingual" in caplog.text) == bool(problem)
    assert (problem or "") in caplog.text
