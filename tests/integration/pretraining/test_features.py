import shutil

import pytest
import torch

import plait
from plait import PlaitError
from plait.data import in_batches
from plait.training.trainer import Trainer


@pytest.fixture
def reader(classifier, elmo):
    sections = {"tokenizer": "word", "model": {"dim": 8, "encoder": "gru"}}
    return plait.Recipe.from_dict(classifier | sections | {"features": {"from": elmo.folder}})


def features(run, *texts):
    tokenizer = run.tokenizers["source"]
    framed = {
        n: {"source": tokenizer.frame(ids)[0]} for n, ids in enumerate(tokenizer.encode(texts))
    }
    [(order, batch)] = in_batches(framed, 1000, run.device)
    return run.model.features(batch)[order.index(0)]


def layers(backbone, text):
    """Each word's vectors, by way of the task `embed`."""
    task = {"type": "embed", "unit": "word", "layers": [0, 1, 2]}
    [record] = plait.load(backbone.folder, {"task": task}).predict([text], details=True)
    return torch.tensor(record["vectors"])


@pytest.mark.parametrize("backbone", ["elmo", "bert"])
def test_a_word_gets_the_backbones_own_vectors(reader, backbone, request):
    backbone, text = request.getfixturevalue(backbone), "we walked past gnus"
    plain = {"from": backbone.folder, "layers": [0, 1, 2], "normalize": False}
    found = features(plait.build(reader.override({"features": plain})), text, "walk " * 9)
    torch.testing.assert_close(found[1:5], layers(backbone, text))
    assert not found[0].any() and not found[5:].any()


def test_each_piece_of_a_word_gets_the_words_vectors(reader, elmo):
    changes = {"tokenizer": "char", "features.layers": "concat", "features.normalize": False}
    found = features(plait.build(reader.override(changes)), "we walk")
    torch.testing.assert_close(found[[1, 2, 4, 7]], layers(elmo, "we walk")[[0, 0, 1, 1]])


def test_a_mix_is_a_scaled_softmax_of_the_layers(reader, elmo):
    run = plait.build(reader.override({"features.normalize": False}))
    with torch.no_grad():
        run.model.features.shares.copy_(torch.tensor([1.0, 2.0, 5.0]).log())
        run.model.features.scale.fill_(3)
    token, low, high = layers(elmo, "we walk").split([16, 32, 32], dim=1)
    expected = 3 * (torch.cat([token, token], 1) + 2 * low + 5 * high) / 8
    torch.testing.assert_close(features(run, "we walk")[1:3], expected)


def test_a_text_past_the_backbones_limit_is_read_in_pieces(reader, bert):
    run = plait.build(reader.override({"features.from": bert.folder}))
    assert features(run, "walk " * 600)[1:-1].any(1).all()


def test_the_run_stands_alone_and_hands_its_features_on(reader, elmo, classifier, tmp_path):
    shutil.copytree(elmo.folder, tmp_path / "elmo")
    run = plait.train(reader.override({"features.from": tmp_path / "elmo"}), tmp_path / "run")
    assert run.model.features.shares.any()
    expected = run.predict(["we talked"], details=True)
    shutil.rmtree(tmp_path / "elmo")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert plait.load(moved).predict(["we talked"], details=True) == expected
    child = plait.build(plait.Recipe.from_dict(classifier | {"init": {"from": moved}}))
    assert child.predict(["we talked"], details=True) == expected


def test_an_interrupted_run_ends_with_the_same_weights(reader, tmp_path, monkeypatch):
    recipe = reader.override({"train.steps": 6, "train.checkpoint_every": 1})
    whole, update = plait.train(recipe, tmp_path / "whole"), Trainer.train_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Trainer, "train_step", lambda self, lr: 1 / (self.state.step - 2) and update(self, lr)
        )
        plait.train(recipe, tmp_path / "cut")
    resumed = plait.train(recipe, tmp_path / "cut")
    assert all(map(torch.equal, whole.model.parameters(), resumed.model.parameters()))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"features.layers": [3]}, "has layers 0 to 2"),
        ({"features.from": "nowhere"}, r"features\.from: .*no such folder"),
        ({"model.encoder": None, "model.decoder": "gru"}, "only an `encoder` reads them"),
        ({"features": None, "model.embedding": "none"}, "gives no vectors"),
        ({"objectives": ["label", "cloze"]}, "would leak the tokens that cloze predicts"),
        ({"tokenizer.backward": True}, "backward"),
    ],
)
def test_what_cannot_work_is_refused(reader, changes, cause):
    with pytest.raises(PlaitError, match=cause):
        reader.override(changes).check()


def test_a_translators_encoder_reads_its_source_as_it_did_in_training(reader, trained):
    top = {"from": trained.folder, "layers": "top", "normalize": False}
    found = features(plait.build(reader.override({"features": top})), "eins zwei")
    [example] = trained.task.examples(
        trained, [{"source": "eins zwei", "target": "x"}], training=True
    )
    [(_, batch)] = in_batches({0: example}, 100, trained.device)
    torch.testing.assert_close(found[1:3], trained.model.encode(batch).states[0, :2])


def test_a_probe_learns_from_the_features_alone(reader, tmp_path):
    probe = {"model": {"embedding": "none", "encoder": "bag"}, "features.layers": 1}
    run = plait.train(reader.override(probe), tmp_path / "run")
    assert run.model.encoder.input_dim == 32
    assert plait.load(run.folder).predict(["we walk"]) == run.predict(["we walk"])
