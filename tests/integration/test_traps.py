"""Faults that users of other toolkits have met, where no part's own tests look for them."""

import pytest
import torch

import plait
from plait.analysis.study.design import load_design
from plait.interfaces import collate

STACK = {"type": "transformer", "layers": 1}


@pytest.fixture
def on_text(tmp_path):
    (file := tmp_path / "text.txt").write_text("a b c\nb a\nc c a b\n")
    data = {name: {"type": "text", "path": file} for name in ("train", "valid")}
    usual = {"task": "fill", "data": data, "tokenizer": {"type": "word", "min_count": 1}}
    return lambda **own: plait.Recipe.from_dict(
        usual | {"model": {"dim": 8, "encoder": STACK}} | own
    )


def is_finite(model, batch):
    loss = model.loss(model.prepare(batch, torch.Generator()))
    loss.backward()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return bool(gradients) and all(each.isfinite().all() for each in [loss, *gradients])


def test_a_studys_values_follow_yaml_1_2(tmp_path):
    (file := tmp_path / "study.yaml").write_text(
        "recipe: quickstart\nset: {task.source_lang: no}\ngrid: {train.optimizer.lr: [1e-4, 1]}"
    )
    study = load_design(file, ["task.target_lang=yes,no"])
    options = study.recipe.override(study.fixed | study.variants()[1].overrides).options
    assert (options.task.source_lang, options.task.target_lang) == ("no", "no")
    assert options.train.optimizer.lr == 0.0001


def test_yes_and_no_are_labels():
    recipe = plait.Recipe.load("classify/sst2-cnn", ["task.labels=[yes, no]"])
    assert recipe.options.task.labels == ["yes", "no"]


def test_a_changed_tokenizer_is_not_served_the_cached_ids(on_text):
    def lengths(tokenizer):
        run = plait.build(
            on_text(task="language_model", model={"decoder": "gru", "dim": 8}, tokenizer=tokenizer)
        )
        return run.components.dataset("train", training=True).sizes.sum()

    assert lengths("char") - lengths("word") == 6  # the spaces


def test_a_batch_with_no_masked_token_has_finite_gradients(on_text):
    run = plait.build(on_text())
    vocabulary = run.tokenizers["source"].vocabulary
    batch = collate({"source": [[vocabulary.bos, vocabulary.eos]]})
    assert is_finite(run.model, batch)


@pytest.mark.parametrize("stack", ["transformer", "gru", "conv"])
def test_an_empty_source_has_finite_gradients(recipe, stack):
    run = plait.build(recipe.override({"model.encoder": stack, "model.decoder": stack}))
    batch = collate({"source": [[], [4, 5]], "target": [[1, 4, 2], [1, 5, 2]]})
    assert is_finite(run.model, batch)


@pytest.mark.parametrize("encoder", [STACK, "lstm", "conv"])
def test_embedding_one_text_leaves_no_trace_on_the_next(on_text, encoder, tmp_path):
    plait.build(on_text(model={"dim": 8, "encoder": encoder})).save(tmp_path / "run")
    run = plait.load(tmp_path / "run", {"task": "embed"})
    first, other, again = (run.predict([text]) for text in ("a b", "c c a b", "a b"))
    assert first == again != other


def test_a_recipe_its_data_and_its_run_may_have_awkward_names(tmp_path):
    (folder := tmp_path / "我的 [runs] *1").mkdir()
    (folder / "文本 [a].txt").write_text("abab ba\nbaab\nab ab a\n")
    text = "{type: text, path: '文本 [a].txt'}"
    (folder / "我.yaml").write_text(
        f"extends: lm/ngram\ndata: {{train: {text}, test: {text}}}\ntokenizer: char", "utf-8"
    )
    trained = plait.train(folder / "我.yaml", folder / "out [1]")
    run = plait.load(folder / "out [1]")
    assert run.evaluate()["perplexity"] == pytest.approx(trained.scores["test"]["perplexity"])
