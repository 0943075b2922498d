import json
import shutil

import pytest
import torch

import plait
from plait.interfaces import Encoder, PositionSite
from plait_conv import ConvEncoder
from plait_positions import NoPosition
from plait_transformer import TransformerEncoder
from toy import files, toy_recipe

TEXTS = ["eins zwei", "vier drei zwei eins acht", "", "fünf", "unbekannt eins", "zwei acht drei"]


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained.folder, tmp_path / "a run [1] 运行")


def test_a_run_loads_after_it_has_moved_and_its_data_and_cache_are_gone(
    corpus, tmp_path, monkeypatch
):
    run = plait.train(toy_recipe(shutil.copytree(corpus, tmp_path / "data")), tmp_path / "here")
    shutil.rmtree(tmp_path / "data")
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "empty"))
    loaded = plait.load((tmp_path / "here").rename(tmp_path / "there"))
    assert loaded.predict(TEXTS, details=True) == run.predict(TEXTS, details=True)
    assert loaded.scores == run.scores


@pytest.mark.parametrize("tokens", [1, 12, 4096])
def test_outputs_depend_neither_on_batch_size_nor_on_order(trained, tokens):
    run = plait.load(trained.folder, {"task.batch_tokens": tokens})
    assert run.predict(TEXTS[::-1])[::-1] == trained.predict(TEXTS)


def test_a_hypothesis_scores_what_teacher_forcing_gives_it(trained):
    [record] = plait.load(trained.folder, {"search.size": 4, "search.n_best": 4}).predict(
        ["eins zwei drei"], details=True
    )
    assert len(record["hypotheses"]) == 4
    for each in record["hypotheses"]:
        [example] = trained.task.examples(
            trained, [{"source": record["input"], "target": each["output"]}], training=False
        )
        batch = plait.interfaces.collate({side: [ids] for side, ids in example.items()})
        loss = trained.model.loss(trained.model.prepare(batch, torch.Generator()))
        assert each["score"] == pytest.approx(-loss.item(), abs=1e-4)


def test_input_past_a_position_table_is_truncated(recipe):
    table = {"type": "learned", "length": 8}
    run = plait.build(
        recipe.override({"model.encoder.position": table, "model.decoder.position": table})
    )
    long, short = run.predict(["eins " * 30, "eins " * 7], details=True)
    assert (long["truncated"], short["truncated"], long["output"]) == (True, False, short["output"])
    with pytest.raises(plait.PlaitError, match=r"9 tokens .* limit of 8"):
        run.model.encoder(torch.zeros(1, 9, 16), torch.ones(1, 9, dtype=torch.bool))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.dim": 64}, "`model` cannot change after training"),
        ({"task.source_lang": "en"}, "`task.source_lang` cannot change after training"),
        ({"tokenizer": "char"}, "`tokenizer` cannot change after training"),
        ({"search.sise": 3}, "Did you mean 'size'"),
        ({"device": "cuda:99"}, "this machine has no cuda:99"),
    ],
)
def test_overrides_that_a_trained_run_cannot_take(trained, overrides, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.load(trained.folder, overrides)


@pytest.mark.parametrize("name", ["weights.safetensors", "manifest.json", "scores.json"])
def test_damage_is_named(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:-20])
    with pytest.raises(plait.PlaitError, match=f"{name}: is .*damaged"):
        plait.load(copied)


def test_a_later_format_asks_for_an_upgrade(copied):
    (copied / "manifest.json").write_text(json.dumps({"format": 99, "status": "other"}))
    with pytest.raises(plait.PlaitError, match="Upgrade Plait"):
        plait.load(copied)


def test_a_part_swapped_by_hand_trains_and_loads_like_any_other(recipe, tmp_path):
    run = plait.build(recipe)
    run.model.encoder = ConvEncoder(ConvEncoder.Options(layers=2), input_dim=16)
    plait.train(run, tmp_path)
    loaded = plait.load(tmp_path)
    assert isinstance(loaded.model.encoder, ConvEncoder)
    assert loaded.predict(TEXTS, details=True) == run.predict(TEXTS, details=True)


def test_a_model_that_no_recipe_rebuilds_is_not_saved(recipe, tmp_path):
    run = plait.build(recipe)
    run.model.encoder = TransformerEncoder(TransformerEncoder.Options(dim=24), 16)
    with pytest.raises(plait.PlaitError, match="no recipe rebuilds this model"):
        run.save(tmp_path)


def test_saving_never_overwrites_a_run(trained, copied):
    with pytest.raises(plait.PlaitError, match="already holds a run"):
        trained.save(copied)


def test_training_on_from_other_weights_is_not_taken_for_the_same_run(recipe, tmp_path):
    run = plait.train(plait.build(recipe), tmp_path)
    with pytest.raises(plait.PlaitError, match="started from other weights"):
        plait.train(run, tmp_path)


def test_asking_for_the_other_direction_swaps_a_corpus(recipe):
    stored = {"data.languages": {"source": "de", "target": "en"}, "target_tokenizer": "word"}
    run = plait.build(recipe.override(stored | {"task.source_lang": "EN-gb"}))
    source, target = run.tokenizers["source"], run.tokenizers["target"]
    assert source.pieces(*source.encode(["one eins"])) == ["one", "<unk>"]
    assert target.pieces(*target.encode(["one eins"])) == ["<unk>", "eins"]


def test_records_that_were_trained_on_are_never_scored_as_held_out(recipe, corpus, tmp_path):
    data = {"train": files(corpus, "train"), "split": {"valid": 10, "test": 10}}
    run = plait.train(recipe.override({"data": data}), tmp_path)
    assert plait.load(tmp_path).evaluate() == run.scores["test"]
    for change in ({"data.split.test": 100}, {"data.split.seed": 3}):
        with pytest.raises(plait.PlaitError, match="may have learned its records"):
            plait.load(tmp_path, change).evaluate()
    assert plait.load(tmp_path, {"data.test": files(corpus, "test")}).evaluate()["examples"] == 20


def test_a_nested_part_swapped_by_hand_is_not_lost_in_silence(recipe, tmp_path):
    run = plait.build(recipe)
    run.model.encoder.position = NoPosition(NoPosition.Options(), PositionSite(16))
    with pytest.raises(plait.PlaitError, match=r"model\.encoder\.position is not the part"):
        run.save(tmp_path)


def test_a_run_loads_without_the_device_and_listeners_that_it_trained_with(copied):
    text = (copied / "recipe.yaml").read_text()
    for here, there in [
        ("cpu", "cuda:3"),
        ("precision: float32", "precision: fp16"),
        ("listeners: []", "listeners: [x]"),
    ]:
        assert here in text
        text = text.replace(here, there)
    (copied / "recipe.yaml").write_text(text)
    assert plait.load(copied).predict(["eins zwei"]) == ["two one"]


def test_a_missing_file_is_named_with_the_line_that_names_it(tmp_path):
    (file := tmp_path / "r.yaml").write_text(
        "extends: quickstart\ndata:\n  train: {type: tsv, path: a}"
    )
    with pytest.raises(plait.PlaitError, match=r"r.yaml:3: data.train.path: .*no such file"):
        plait.build(file)


def test_a_stack_that_forgets_its_positions_is_told(recipe, registry):
    @plait.register
    class Forgetful(Encoder, name="forgetful"):
        def forward(self, x, mask):
            return self.enter(x, mask)

    with pytest.raises(plait.PlaitError, match="add_position"):
        recipe.override({"model.encoder": "forgetful"}).check()
