"""Token scores, attention weights and word alignments."""

import json

import numpy as np
import pytest
import torch

import plait
from plait.interfaces import Positions, ScoredAttention
from plait.nn import SelfAttention, record_attention
from plait_attention import MultiHead
from plait_tasks.explanation import Words, align
from plait_tokenizers import Bpe

TEXT = "eins drei vier"


class Coverage(ScoredAttention, name="test_coverage"):
    """A plugin's stateful attention, which is called one token at a time."""

    stateful = True

    def score(self, queries, keys):
        return queries @ keys.mT


def test_recorded_attention_weights_are_torchs_own():
    torch.manual_seed(0)
    ours = SelfAttention(MultiHead.Options(heads=2), 8)
    theirs, own = torch.nn.MultiheadAttention(8, 2, batch_first=True), ours.attention
    theirs.in_proj_weight.data = torch.cat([own.query.weight, own.key.weight, own.value.weight])
    x, places = torch.randn(3, 5, 8), torch.arange(5).expand(3, 5)
    arguments = (x, torch.ones(3, 1, 5, dtype=torch.bool), Positions(places, places))
    with record_attention(ours) as recorded:
        watched = ours(*arguments)
        ours(*arguments)
    torch.testing.assert_close(watched, ours(*arguments))  # and this pass goes unrecorded
    expected = theirs(x, x, x, average_attn_weights=False)[1]
    torch.testing.assert_close(recorded, {"attention": [expected, expected]})


def test_attention_weights_of_incremental_decoding_are_joined(recipe):
    decoder = plait.build(recipe.override({"model.decoder.dropout": 0})).model.decoder
    x, mask = torch.randn(2, 4, 16), torch.ones(2, 4, dtype=torch.bool)
    memory = plait.interfaces.Memory(torch.randn(2, 3, 16), mask[:, :3])
    with record_attention(decoder) as whole:
        decoder(x, mask, decoder.start(memory))
    with record_attention(decoder) as stepped:
        state = decoder.start(memory)
        for token in x.split(1, dim=1):
            decoder(token, mask[:, :1], state)
    assert len(whole) == 2
    torch.testing.assert_close(stepped, whole)


@pytest.mark.parametrize(
    ("decoder", "expected"),
    [
        ({"type": "transformer", "layers": 2}, ["decoder", "cross"] * 2),
        ("gru", ["cross"]),
        ({"type": "lstm", "order": "luong", "input_feeding": True}, ["cross"]),
        ({"type": "conv", "layers": 2, "attention": "test_coverage"}, ["cross"] * 2),
        ({"type": "gru", "attention": "none"}, []),
    ],
)
def test_every_decoder_is_explained(recipe, registry, decoder, expected):
    plait.register(Coverage)
    run = plait.build(recipe.override({"model.decoder": decoder}))
    [record], [plain] = run.predict([TEXT], explain=True), run.predict([TEXT], details=True)
    assert plain.items() <= record.items()
    assert sum(record["token_scores"]) == pytest.approx(record["log_probability"], abs=1e-3)
    assert len(record["token_scores"]) == len(record["output_tokens"])
    assert [each["kind"] for each in record["attention"]] == ["encoder", *expected]
    for each in record["attention"]:
        weights = np.array(each["weights"])
        assert weights.shape[1:] == (len(each["queries"]), len(each["keys"]))
        np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-3)
        assert each["kind"] != "decoder" or not np.triu(weights, 1).any()
    assert len(record["alignment"]) == (len(record["output_words"]) if expected else 0)


def test_alignment_links_each_word_to_the_one_that_it_attends_to_most(trained, cli):
    result = cli("predict", trained.folder, "--json", "--explain", stdin=f"{TEXT}\n\n")
    record, empty = map(json.loads, result.stdout.splitlines())
    assert record["input_words"] == TEXT.split()
    assert record["output_words"] == ["four", "three", "one"]
    [heads] = [each["weights"] for each in record["attention"] if each["kind"] == "cross"]
    most = np.mean(heads, axis=0)[:3, :3].argmax(1)  # here a token is a word
    assert record["alignment"] == [[i, j] for j, i in enumerate(most)]
    assert empty.keys() == record.keys() and empty["attention"] == []
    assert "Add --json" in cli("predict", trained.folder, TEXT, "--explain").stderr


def test_alignment_groups_tokens_into_words():
    tokenizer = Bpe(Bpe.Options(vocab_size=260, lowercase=True))  # so each token is one byte
    tokenizer.fit(["a"])
    source, target = (
        Words(tokenizer, tokenizer.encode([text])[0], text) for text in ("My cat", "猫ab")
    )
    assert (source.words, target.words) == (["My", "cat"], ["猫", "ab"])
    assert source.token_to_word.T.tolist() == [[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1]]
    assert target.token_to_word.T.tolist() == [[1, 1, 1, 0, 0], [0, 0, 0, 1, 1]]
    # No byte of "cat" outweighs the "m", but together they do.
    weights = torch.tensor([[0, 0.4, 0, 0, 0.2, 0.2, 0.2]] * 3 + [[0, 0, 1, 0, 0, 0, 0]] * 2)
    assert align(source, target, weights) == [[1, 0], [0, 1]]
