import math

import pytest
import torch

import plait
from plait.interfaces import Memory, Pooling, collate
from plait_classify import ConcatenatedPooling
from plait_optim import SlantedTriangular


def test_a_grown_vocabulary_keeps_its_rows_and_starts_new_ones_from_their_pieces(bert, texts):
    init = {"from": bert.folder, "vocabulary": "grown", "new_tokens": 30}
    data = {"train": {"type": "tsv", "path": texts / "labels.tsv"}}
    run = plait.build(plait.Recipe.from_dict({"task": "fill", "data": data, "init": init}))
    old, new = bert.tokenizers["source"], run.tokenizers["source"]
    size = old.vocabulary.size
    assert size < new.vocabulary.size <= size + 30
    for name in ("embedding.vectors.weight", "heads.tokens.bias"):
        assert torch.equal(run.model.get_parameter(name)[:size], bert.model.get_parameter(name))
    [pieces], [[whole]] = old.encode(["we"]), new.encode(["we"])
    assert len(pieces) == 2 and whole >= size
    torch.testing.assert_close(
        run.model.embedding.table[whole], bert.model.embedding.table[pieces].mean(0)
    )


def test_a_control_has_the_parts_and_not_the_weights(bert, classifier):
    init = {"from": bert.folder, "parts": ["embedding", "encoder"], "weights": False}
    run = plait.build(plait.Recipe.from_dict(classifier | {"init": init}))
    assert run.model.embedding.table.shape == bert.model.embedding.table.shape
    assert not torch.equal(run.model.embedding.table, bert.model.embedding.table)


@pytest.mark.parametrize(("epochs", "thawed"), [(1, 0), (2, 1), (3, 2), (4, 3)])
def test_layers_thaw_from_the_top(classifier, tmp_path, epochs, thawed):
    model = {"dim": 8, "encoder": {"type": "lstm", "layers": 2}}
    train = {"epochs": epochs, "unfreeze_every": 1, "validate_every": 100, "batch_tokens": 64}
    recipe = plait.Recipe.from_dict(classifier | {"model": model, "train": train})
    before, after = plait.build(recipe).model, plait.train(recipe, tmp_path / "run").model
    names = ["heads", "encoder.layers.cells.1", "encoder.layers.cells.0", "embedding"]
    firsts = ([next(each.get_submodule(n).parameters()) for each in (before, after)] for n in names)
    assert [not torch.equal(*pair) for pair in firsts] == [n <= thawed for n in range(4)]
    assert all(each.requires_grad for each in after.parameters())


def test_the_slanted_triangle_is_the_papers():
    schedule, cut = SlantedTriangular(SlantedTriangular.Options()), math.floor(1500 * 0.1)
    for t in (1, 75, 150, 151, 900, 1500):
        p = t / cut if t < cut else 1 - (t - cut) / (cut * (1 / 0.1 - 1))
        assert schedule.factor(t, 1500, []) == pytest.approx((1 + p * 31) / 32)


def test_concatenated_pooling():
    memory = Memory(torch.tensor([[[5.0], [1.0], [9.0]]]), torch.tensor([[True, True, False]]))
    assert Pooling.build(ConcatenatedPooling.Options(), 1)(memory).tolist() == [[1, 5, 3]]


def test_a_language_models_loss_beside_a_label_changes_nothing_that_the_label_sees(classifier):
    sections = classifier | {"tokenizer": "word", "model": {"dim": 8, "decoder": "transformer"}}
    both = ["label", {"type": "next_token", "weight": 0.5}]
    model = plait.build(plait.Recipe.from_dict(sections | {"objectives": both})).model.eval()
    alone = plait.build(plait.Recipe.from_dict(sections)).model.eval()
    raw = collate({"target": [[1, 5, 6, 2], [1, 7, 2]], "label": [[0], [1]]})
    logits = model.heads["tokens"](model.decode(raw, model.decoder.start()).states)
    nll = torch.nn.functional.cross_entropy(
        logits[:, :-1].flatten(0, 1), raw["target"][:, 1:].flatten(), ignore_index=0
    )
    found = model.loss(model.prepare(raw, torch.Generator()))
    torch.testing.assert_close(found, alone.loss(raw) + 0.5 * nll)


def test_a_regression_reaches_labels_of_any_size(tmp_path):
    (tmp_path / "prices.tsv").write_text("label\ttext\n" + "5000\tdear\n1000\tcheap\n" * 8)
    file = {"type": "tsv", "path": tmp_path / "prices.tsv"}
    sections = {
        "task": {"type": "classify", "regression": True, "dropout": 0},
        "data": {"train": file, "valid": file},
        "model": {"dim": 8, "encoder": {"type": "bag", "dropout": 0}},
        "train": {"steps": 80, "validate_every": 80, "optimizer": {"lr": 0.03}},
    }
    run = plait.train(plait.Recipe.from_dict(sections), tmp_path / "run")
    assert [*map(float, run.predict(["dear", "cheap"]))] == pytest.approx([5000, 1000], abs=200)


def test_a_crf_on_lists_of_words_is_handed_on_whole(tmp_path):
    line = '{"tokens": ["Ada", "New York"], "ner": ["B_PER", "B_LOC"]}\n'
    (tmp_path / "ner.jsonl").write_text(line * 4)
    file = {"type": "jsonl", "path": tmp_path / "ner.jsonl", "words": "tokens", "tags": "ner"}
    sections = {"task": "tag", "data": {"train": file, "valid": file}, "objectives": ["crf"]}
    first = sections | {"model": {"dim": 8, "encoder": "gru"}, "train": {"steps": 3}}
    run = plait.train(plait.Recipe.from_dict(first), tmp_path / "run")
    assert run.task.learned["labels"] == ["B-LOC", "B-PER"]
    child = plait.build(plait.Recipe.from_dict(sections | {"init": {"from": run.folder}}))
    with torch.inference_mode():
        assert child.predict(["Ada x"], details=True) == run.predict(["Ada x"], details=True)
    with pytest.raises(plait.PlaitError, match="cannot be combined"):
        plait.load(run.folder, {"combine": {"type": "ensemble", "runs": [run.folder]}})
