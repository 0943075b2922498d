import json
import shutil

import pytest
import torch

import plait
from plait import PlaitError
from plait.registry.catalog import registry

ROWS = [["a b c d e f", "x"], ["b", "y"], ["c a", "x"]]
PAIRS = [["a b c d e f", "a b", "1.5"], ["b", "c d e f a", "-4"], ["c", "a", "2e1"]]
STACKS = [(kind, name) for kind in ("encoder", "decoder") for name in registry().parts(kind)]
STACKS = [each for each in STACKS if each[1] in ("bag", "mlp", "lstm", "conv", "transformer")]


def test_a_classifier_learns_and_reloads(tickets, tmp_path):
    assert tickets.scores["test"]["accuracy"] == tickets.scores["test"]["f1"] == 100
    run = plait.load(shutil.copytree(tickets.folder, tmp_path / "moved"))
    assert run.predict(["my parcel", "", "the crash"]) == ["delivery", "", "技术"]


def test_evaluate_shows_per_class_metrics_and_the_confusion_matrix(tickets, cli):
    scores = json.loads(cli("evaluate", tickets.folder, "--json").stdout)
    assert scores["confusion"] == [[3, 0, 0], [0, 3, 0], [0, 0, 3]]
    assert scores["classes"]["技术"] == {"precision": 100, "recall": 100, "f1": 100, "support": 3}
    printed = [line.split() for line in cli("evaluate", tickets.folder).stdout.splitlines()]
    assert ["billing", "100.00", "100.00", "100.00", "3"] in printed
    assert ["delivery", "0", "3", "0"] in printed


def test_the_report_draws_the_confusion_matrix_and_pooling_weights(tickets, cli):
    assert cli("report", tickets.folder).exit_code == 0
    page = (tickets.folder / "report.html").read_text("utf-8")
    assert page.count('<td class="shaded" style="--share: 1.0">3</td>') == 3
    assert "<h3>Pooling</h3>" in page


@pytest.mark.parametrize(("kind", "name"), STACKS)
def test_predictions_do_not_depend_on_the_batch(on_rows, kind, name):
    run = plait.build(on_rows(ROWS, model={"dim": 8, kind: name}))
    texts = [text for text, _ in ROWS]
    together = [each["probabilities"]["x"] for each in run.predict(texts, details=True)]
    alone = [run.predict([text], details=True)[0]["probabilities"]["x"] for text in texts]
    assert together == pytest.approx(alone, abs=1e-5)
    assert run.evaluate()["loss"] == pytest.approx(run.components.losses("test")["loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.decoder=gru"], "a decoder would be unused"),
        (["model.encoder=null"], "needs one"),
        (["model.encoder=null", "model.decoder=gru", "task.pooling=first"], "cannot see the text"),
        (["target_tokenizer=char"], "Remove `target_tokenizer`"),
        (["search=beam"], "generates no text"),
        (["task.regression=true", "task.labels=[a, b]"], "has no classes"),
        (["task.regression=true", "objectives.0.label_smoothing=0.1"], "has no classes"),
        (["objectives=[next_token]"], "next_token needs"),
    ],
)
def test_invalid_classify_options_are_refused(on_rows, overrides, message):
    with pytest.raises(PlaitError, match=message):
        on_rows(ROWS).override(overrides).check()


def test_a_pair_gets_segment_ids_and_is_truncated_longest_first(on_rows, caplog):
    run = plait.build(on_rows(PAIRS, task={"type": "classify", "pair": True, "max_length": 8}))
    examples = run.task.examples(run, list(run.rows()), training=True)
    tokens = [" ".join(run.tokenizers["source"].pieces(each["source"])) for each in examples]
    assert tokens == ["<s> a b c </s> a b </s>", "<s> b </s> c d e f </s>", "<s> c </s> a </s>"]
    assert examples[0]["source.segments"] == [0, 0, 0, 0, 0, 1, 1, 1]
    run.batches()
    assert "2 of the 3 examples of data.train pass the limit" in caplog.text
    assert run.evaluate()["truncated"] == 2
    records = run.predict(["a b c d e f\ta b", "a b c\ta b"], details=True)
    assert [each["truncated"] for each in records] == [True, False]
    assert records[0]["probabilities"] == pytest.approx(records[1]["probabilities"])
    with pytest.raises(PlaitError, match="one tab between"):
        run.predict(["a b"])


def test_regression_fits_its_numbers(on_rows, tmp_path):
    task = {"type": "classify", "pair": True, "regression": True, "dropout": 0}
    train = {"steps": 100, "validate_every": 100, "optimizer": {"lr": 0.1}}
    model = {"dim": 8, "encoder": {"type": "bag", "dropout": 0}}
    recipe = on_rows(PAIRS, task=task, train=train, model=model).override({"data.test": None})
    run = plait.train(recipe, tmp_path / "run")
    answers = torch.tensor([float(each) for each in run.predict(f"{a}\t{b}" for a, b, _ in PAIRS)])
    errors, scores = answers - torch.tensor([1.5, -4, 20]), run.scores["valid"]
    assert errors.abs().max() < 1 and scores["spearman"] == pytest.approx(100)
    assert scores["mse"] == pytest.approx(float(errors.square().mean()), abs=1e-3)
    assert scores["loss"] == pytest.approx(scores["mse"], abs=1e-4)


def test_explaining_gives_attention_over_the_tokens(on_rows):
    model = {"dim": 8, "encoder": {"type": "transformer", "layers": 2}}
    run = plait.build(on_rows(ROWS, model=model, task={"type": "classify", "pooling": "attention"}))
    record, empty = run.predict(["a b", ""], explain=True)
    assert record["input_tokens"] == ["<s>", "a", "b", "</s>"] and empty["attention"] == []
    assert [(each["kind"], each["layer"]) for each in record["attention"]] == [
        ("encoder", 1),
        ("encoder", 2),
    ]
    assert sum(record["token_weights"]) == pytest.approx(1)
