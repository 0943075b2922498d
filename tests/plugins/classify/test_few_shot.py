import json
import random

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import plait
import stand_ins
from plait.interfaces import Listener

WORDS = stand_ins.WORDS[2:]


def records(classes, each, seed=0, noise=False):
    """A text's first word gives its class away, unless all are `noise`."""
    chance, rows = random.Random(seed), []
    for n in range(classes * each):
        words = chance.sample(WORDS[classes:], 4 if noise else 2)
        rows.append(
            {
                "text": " ".join([*[WORDS[n % classes]] * (2 - 2 * noise), *words]),
                "label": f"c{n % classes}",
            }
        )
    return rows


@pytest.fixture(scope="module")
def few_shot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    sizes = stand_ins.MINILM | {"hidden_size": 32, "initializer_range": 0.1}
    stand_ins.write_checkpoint(folder, "BertModel", sizes)

    def make(train, test, **changes):
        data, own = {}, tmp_path_factory.mktemp("data")
        for name, rows in {"train": train, "test": test}.items():
            stand_ins.write_lines(file := own / f"{name}.jsonl", map(json.dumps, rows))
            data[name] = {"type": "jsonl", "path": str(file)}
        return plait.Recipe.load(
            "classify/few-shot", {"data": data, "init.from": str(folder), **changes}
        )

    return make


def probabilities(run, rows):
    found = run.predict([row["text"] for row in rows], details=True)
    return np.array([list(each["probabilities"].values()) for each in found])


@pytest.mark.parametrize("classes", [2, 5])
def test_few_shot_is_logistic_regression_on_the_trained_vectors(few_shot, tmp_path, classes):
    train, test = records(classes, 8), records(classes, 10, seed=1)
    run = plait.train(few_shot(train, test), tmp_path / "run")
    assert run.scores["test"]["accuracy"] > 90 and "valid" not in run.scores
    embedder = plait.load(tmp_path / "run", {"task": {"type": "embed", "normalize": True}})
    x, z = (
        [each["vector"] for each in embedder.predict([r["text"] for r in rows], details=True)]
        for rows in (train, test)
    )
    peer = LogisticRegression(C=100).fit(x, [row["label"] for row in train])
    found = probabilities(plait.load(tmp_path / "run"), test)
    ours, theirs = (np.log(each[:, 1:] / each[:, :1]) for each in (found, peer.predict_proba(z)))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999  # they differ by a temperature


def test_few_shot_probabilities_are_low_where_nothing_can_be_learned(few_shot, tmp_path):
    confidence = {}
    for noise in (False, True):
        train, test = records(2, 8, noise=noise), records(2, 30, seed=1, noise=noise)
        run = plait.train(few_shot(train, test), tmp_path / str(noise))
        confidence[noise] = probabilities(run, test).max(1).mean()
    assert confidence[True] < 0.7 and confidence[False] > 0.85


def test_few_shot_gives_several_labels(few_shot, tmp_path):
    def labelled(seed):
        chance = random.Random(seed)
        sets = [chance.sample(WORDS[:3], chance.randint(0, 2)) for _ in range(48)]
        return [
            {"text": " ".join([*own * 2, *chance.sample(WORDS[3:], 2)]), "label": own}
            for own in sets
        ]

    recipe = few_shot(labelled(0), labelled(1), **{"task.multi_label": True})
    assert plait.train(recipe, tmp_path / "run").scores["test"]["micro_f1"] > 85


def test_few_shot_takes_a_class_with_one_example_or_none(few_shot, tmp_path):
    train = [*records(2, 8), {"text": "frog frog frog", "label": "rare"}]
    recipe = few_shot(
        train, records(2, 5, seed=1), **{"task.labels": ["c0", "absent", "c1", "rare"]}
    )
    run = plait.train(recipe, tmp_path / "run")
    assert run.predict(["frog frog frog"]) == ["rare"] and run.scores["test"]["accuracy"] > 80
    assert probabilities(run, train)[:, 1].max() < 0.01


def test_few_shot_reads_long_texts_in_windows(few_shot, tmp_path):
    train, test = (
        [r | {"text": f"{r['text']} " * (1 + n % 7)} for n, r in enumerate(records(2, 8, seed))]
        for seed in (0, 1)
    )
    run = plait.train(few_shot(train, test, **{"task.window": 10}), tmp_path / "run")
    assert run.scores["test"]["accuracy"] > 90 and "truncated" not in run.scores["test"]


def test_few_shot_fits_its_output_layer_before_each_validation(few_shot, tmp_path):
    recipe = few_shot(records(3, 20), records(3, 4, seed=1), **{"data.split.valid": 12})
    run = plait.train(recipe.override({"train.steps": 2}), tmp_path / "run")
    log = [*map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())]
    assert min(each["accuracy"] for each in log if each["event"] == "valid") > 90


class Interrupt(Listener, name="interrupt"):
    def on_event(self, event, folder):
        if event.step == 3:
            raise KeyboardInterrupt


def test_few_shot_resumes_to_the_same_probabilities(few_shot, registry, tmp_path):
    train = records(3, 8)
    recipe = few_shot(train, records(3, 4, seed=1))
    stopping = {
        "train.listeners": [plait.register(Interrupt)],
        "train.log_every": 1,
        "train.checkpoint_every": 1,
    }
    with pytest.raises(KeyboardInterrupt):
        plait.train(recipe.override(stopping), tmp_path / "stopped")
    resumed, whole = (plait.train(recipe, tmp_path / name) for name in ("stopped", "whole"))
    np.testing.assert_array_equal(probabilities(resumed, train), probabilities(whole, train))


def test_few_shot_exports_to_sentence_transformers_and_onnx(few_shot, tmp_path, cli):
    import onnxruntime
    from scipy.special import softmax
    from sentence_transformers import SentenceTransformer

    test = records(3, 2, seed=1)
    run = plait.train(few_shot(records(3, 8), test), tmp_path / "run")
    for to in ("hf", "onnx"):
        assert cli("export", run.folder, "--to", to, "--out", tmp_path / to).exit_code == 0
    peer, texts = SentenceTransformer(str(tmp_path / "hf"), device="cpu"), [r["text"] for r in test]
    np.testing.assert_allclose(softmax(peer.encode(texts), 1), probabilities(run, test), atol=1e-5)
    labels = json.loads((tmp_path / "hf/labels.json").read_text())["id2label"]
    assert list(labels.values()) == ["c0", "c1", "c2"]
    inputs = {k: peer.preprocess(texts)[k].numpy() for k in ("input_ids", "attention_mask")}
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    [found] = session.run(["probabilities"], inputs)
    np.testing.assert_allclose(found, probabilities(run, test), atol=1e-4)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("name", ["classify/pretrained", "classify/few-shot"])
def test_export_to_sentence_transformers_agrees_and_imports_again(tmp_path, name, multi_label):
    from scipy.special import expit, softmax
    from sentence_transformers import SentenceTransformer

    sizes = stand_ins.MINILM | {"initializer_range": 0.3}
    stand_ins.write_checkpoint(tmp_path / "encoder", "BertModel", sizes)
    rows = records(3, 20)
    stand_ins.write_lines(file := tmp_path / "a.jsonl", map(json.dumps, rows))
    changes = {
        "data": {"train": {"type": "jsonl", "path": str(file)}, "split": {"valid": 21}},
        "init.from": str(tmp_path / "encoder"),
        "task.multi_label": multi_label,
        "train.steps": 3,
    }
    run = plait.train(plait.Recipe.load(name, changes), tmp_path / "run")
    run.export("hf", tmp_path / "hf")
    texts, expected = [row["text"] for row in rows], probabilities(run, rows)
    logits = SentenceTransformer(str(tmp_path / "hf"), device="cpu").encode(texts)
    found = expit(logits) if multi_label else softmax(logits, 1)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    imported = plait.load(tmp_path / "hf")
    np.testing.assert_allclose(probabilities(imported, rows), expected, atol=1e-4)
    assert imported.predict(texts) == run.predict(texts)
    assert plait.build(plait.Recipe.load(name, changes | {"init.from": str(tmp_path / "hf")}))
