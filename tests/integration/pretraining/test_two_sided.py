import pytest
import torch
from torch import nn

import plait
from plait import PlaitError
from plait.interfaces import Decoder, Outputs, collate
from plait_recurrent import ProjectedLstmDecoder


def scores(run, ids):
    """What the output layer gives for each of the objective's terms, with the terms' labels."""
    model, found = run.model.eval(), []
    batch = model.prepare(collate({"source": [ids, ids[:3]]}), torch.Generator())
    with model.heads["tokens"].register_forward_hook(lambda *given: found.append(given[2])):
        model(batch)
    return found[0], batch[f"{next(iter(model.terms))}.labels"]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("elmo", {}),
        ("elmo", {"model__encoder__decoder": "transformer", "model__embedding": "lookup"}),
        ("context2vec", {}),
        ("context2vec", {"model__encoder": {"type": "two_way", "decoder": "conv"}}),
    ],
)
def test_no_guess_sees_its_own_word(tiny, name, changes):
    run, ids = plait.build(tiny(name, **changes)), [1, 10, 11, 12, 13, 14, 15, 2]
    before, labels = scores(run, ids)
    for place in range(3, 7):
        after, _ = scores(run, [*ids[:place], 30, *ids[place + 1 :]])
        own = labels == ids[place]
        assert own.sum() == (2 if name == "elmo" else 1)
        torch.testing.assert_close(after[own], before[own])
        for neighbour in ids[place - 1], ids[place + 1]:
            near = labels == neighbour
            assert not near.any() or not torch.allclose(after[near], before[near], atol=1e-6)


def test_bilm_is_the_sum_of_two_language_models(elmo):
    model, ids = elmo.model, torch.tensor([[1, 10, 11, 12, 2]])
    expected = 0
    for decoder, row in [(model.encoder.rightward, ids), (model.encoder.leftward, ids.flip(1))]:
        x = model.embedding({"source": row}, "source")
        logits = model.heads["tokens"](decoder(x, row > 0, decoder.start()).states)
        expected += nn.functional.cross_entropy(logits[0, :-1], row[0, 1:], reduction="sum")
    batch = model.prepare({"source": ids, "source.mask": ids > 0}, torch.Generator())
    torch.testing.assert_close(model(batch)["bilm"].total, expected)


def test_a_guess_is_the_term_that_training_scores(tiny):
    run, ids = plait.build(tiny("context2vec")), [1, 10, 11, 12, 2]
    outputs = Outputs(run.model.eval().encode(collate({"source": [ids]})), None, run.model.heads)
    guessed = run.model.terms["cloze"].guess(outputs, torch.zeros(3).long(), torch.arange(1, 4))
    torch.testing.assert_close(guessed, scores(run, ids)[0][:3])


@pytest.mark.parametrize("encoder", ["transformer", {"type": "lstm", "layers": 2}])
def test_an_encoder_that_mixes_directions_is_refused(tiny, encoder):
    with pytest.raises(PlaitError, match="would see the tokens that it predicts"):
        tiny("elmo", model__encoder=encoder).check()


def test_a_projected_lstm_follows_its_equations():
    decoder = Decoder.build(ProjectedLstmDecoder.Options(expansion=3, dropout=0), 4)
    x = torch.randn(1, 3, 4)
    w, u, b, b2, projection = decoder.layers.cells[0].weights
    h, c = torch.zeros(4), torch.zeros(12)
    for token in x[0]:
        i, f, n, o = (w @ token + u @ h + b + b2).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * n.tanh()
        h = projection @ (o.sigmoid() * c.tanh())
    found = decoder(x, torch.ones(1, 3, dtype=torch.bool), decoder.start())
    torch.testing.assert_close(found.states[0, -1], h)


def vectors(run, layer, *texts):
    embed = plait.load(run.folder, {"task": {"type": "embed", "unit": "word", "layers": [layer]}})
    return [torch.tensor(each["vectors"]) for each in embed.predict(texts, details=True)]


def test_a_word_has_one_static_vector_and_many_in_context(elmo):
    texts = "the river bank", "walk to bank"
    torch.testing.assert_close(*(each[2] for each in vectors(elmo, 0, *texts)))
    assert not torch.allclose(*(each[2] for each in vectors(elmo, 2, *texts)), atol=1e-3)


def test_unknown_words_are_spelt_as_known_ones_are(elmo):
    [found] = vectors(elmo, 0, "zebra walk 猫 zebra")
    torch.testing.assert_close(found, elmo.model.embedding.spell(["zebra", "walk", "猫", "zebra"]))
    assert not torch.allclose(found[0], found[2], atol=1e-3)


def test_training_spells_unknown_words_too(tiny):
    run = plait.build(tiny("elmo", tokenizer__vocab_size=10))
    batch = next(run.batches())
    unknown = run.model.embedding(batch, "source")[batch["source"] == 3]
    assert len(unknown.unique(dim=0)) > 10
