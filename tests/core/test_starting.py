"""`init`, `freeze`, and a learning rate by layer."""

import shutil

import pytest
import torch

import plait
from plait import PlaitError
from plait.interfaces import Loss, Objective
from plait.training.frozen_encoder import FrozenEncoderCache


@pytest.fixture
def child(recipe, trained):
    return recipe.override({"model": None, "tokenizer": None, "init.from": trained.folder})


def same(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def test_a_whole_model_brings_its_parts_tokenizer_and_heads(child, trained):
    run = plait.build(child)
    assert same(run.model, trained.model)
    assert run.predict(["eins zwei"]) == trained.predict(["eins zwei"])


def test_some_parts_are_taken_and_edited(child, trained, caplog):
    changes = {"init.parts": ["embedding", "encoder"], "model.decoder": "gru"}
    run = plait.build(child.override(changes | {"model.encoder.layers": 2}))
    assert same(run.model.encoder.layers[0], trained.model.encoder.layers[0])
    assert run.model.decoder.dim == 32
    assert "so they are newly initialised: layers.1." in caplog.text


def test_a_vocabulary_of_its_own_takes_the_rows_of_shared_tokens(child, trained, tmp_path, caplog):
    (tmp_path / "pairs.tsv").write_text(
        "source\ttarget\n" + "".join(f"neun eins\tnine {n}\n" for n in "ab")
    )
    pairs = {"type": "tsv", "path": tmp_path / "pairs.tsv"}
    own = {"init.vocabulary": "own", "tokenizer": "word", "data": {"train": pairs, "valid": pairs}}
    run = plait.build(child.override(own))
    ours, theirs = (
        each.model.embedding.table[each.tokenizers["source"].encode(["eins"])[0]]
        for each in (run, trained)
    )
    assert torch.equal(ours, theirs)
    assert "vectors for 1 of the 5 tokens" in caplog.text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"init.parts": ["encodr"], "model.encoder": "gru", "model.decoder": "gru"},
            "Did you mean 'encoder'",
        ),
        ({"init.from": "nowhere"}, r"init\.from: .*no such folder"),
        ({"model.encoder": "gru"}, "is gru, and the run in `init` has transformer"),
        ({"tokenizer": "char"}, "ids would mean other tokens"),
        ({"model.encoder.feed_forward": 8}, r"expand\.weight is \[128, 32\] in"),
        ({"freeze": ["encoder.layer"]}, "Did you mean 'encoder.layers'"),
        ({"freeze": ["embedding", "encoder", "decoder", "heads"]}, "nothing is left"),
    ],
)
def test_refusals_come_before_training(child, changes, words):
    with pytest.raises(PlaitError, match=words):
        plait.build(child.override(changes))


def test_a_run_outlives_what_it_started_from_and_notices_a_change(child, trained, tmp_path):
    parent = shutil.copytree(trained.folder, tmp_path / "parent")
    recipe = child.override({"init.from": parent, "train.steps": 2})
    run = plait.train(recipe, tmp_path / "child")
    shutil.copy(run.folder / "weights.safetensors", parent)
    with pytest.raises(PlaitError, match=r"what init\.from names has changed"):
        plait.train(recipe, run.folder)
    shutil.rmtree(parent)
    assert same(plait.load(run.folder).model, run.model)


class LowestLayer(Objective, name="lowest_layer"):
    def __init__(self, options, model):
        super().__init__(options, model)
        self.linear = torch.nn.Linear(16, 1)

    def count(self, batch):
        return len(batch["source"])

    def loss(self, outputs, batch):
        return Loss(self.linear(outputs.encoder.layers[0][outputs.encoder.mask]).square().sum())


def test_frozen_features_are_computed_once_and_change_nothing(
    recipe, registry, tmp_path, monkeypatch
):
    plait.register(LowestLayer)
    frozen = recipe.override(
        {"freeze": ["embedding", "encoder"], "model.encoder": "conv", "model.decoder": "gru"}
        | {"objectives": ["next_token", "lowest_layer"], "train.optimizer": "sgd"}
        | {"train.epochs": 3, "data.train.limit": 100, "train.metric": "loss"}
    )

    def train(name):
        run, rows = plait.build(frozen), []
        run.model.encoder.register_forward_hook(
            lambda _, given, __: rows.append(len(given[0]) * run.model.training)
        )
        return plait.train(run, tmp_path / name).model, sum(rows)

    cached, rows = train("cached")
    monkeypatch.setattr(FrozenEncoderCache, "of", lambda *given: None)
    plain, plain_rows = train("plain")
    assert (rows, plain_rows) == (200, 300)  # once for the top layer, and once for the lower ones
    torch.testing.assert_close(cached.state_dict(), plain.state_dict())
    assert same(cached.encoder, plait.build(frozen).model.encoder)


def test_each_lower_layer_moves_less(recipe, tmp_path):
    once = recipe.override(
        {"model.encoder.layers": 2, "train.steps": 1, "train.optimizer": "sgd"}
        | {"train.schedule": {"type": "constant", "warmup": 0}}
    )
    first = plait.build(once).model.state_dict()
    even, decayed = (
        plait.train(once.override({"train.layer_decay": decay}), tmp_path / str(decay)).model
        for decay in (1, 0.5)
    )
    for name, share in {
        "heads.tokens.bias": 1,
        "encoder.norm.weight": 0.5,
        "encoder.layers.1.feed_forward.body.expand.weight": 0.5,
        "encoder.layers.0.feed_forward.body.expand.weight": 0.25,
        "embedding.vectors.weight": 0.125,
    }.items():
        moved = [float((each.state_dict()[name] - first[name]).norm()) for each in (decayed, even)]
        assert moved[0] / moved[1] == pytest.approx(share, rel=1e-2)


def test_a_head_for_other_labels_is_left_behind(tmp_path):
    (tmp_path / "rows.tsv").write_text("text\tlabel\none\ta\ntwo\tb\n")
    rows = {"type": "tsv", "path": tmp_path / "rows.tsv"}
    sections = {
        "task": {"type": "classify", "labels": ["b", "a"]},
        "data": {"train": rows, "valid": rows},
    }
    parent = plait.build(plait.Recipe.from_dict(sections | {"model": {"encoder": "bag"}}))
    parent.task.learned = {}  # as in an imported model
    parent.model.heads["labels"].bias.detach().fill_(7)
    parent.save(tmp_path / "parent")
    child = plait.Recipe.from_dict(sections | {"init": {"from": tmp_path / "parent"}})
    assert (plait.build(child).model.heads["labels"].bias == 7).all()
    assert (
        plait.build(child.override({"task.labels": None})).model.heads["labels"].bias != 7
    ).all()
