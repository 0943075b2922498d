"""A long text is read whole, in windows whose outputs are pooled."""

import json
import math
import random

import pytest
import torch

import plait
from plait.nn import chunked

FILLER = [f"w{number}" for number in range(20)]
ENCODER = {
    "type": "transformer",
    "layers": 1,
    "dropout": 0,
    "position": {"type": "learned", "length": 32},
    "self_attention": {"heads": 1},
}
MODEL = {"dim": 16, "encoder": ENCODER}
ROWS = [[" ".join(FILLER), "0"], ["w1 w2", "1"], ["w2", "2"]]


def filler(length, seed=0, words=20):
    return " ".join(random.Random(seed).choices(FILLER[:words], k=length))


def ids_in(run, *texts):
    [windows] = run.task.encoder(run).windows([texts])
    return windows


@pytest.mark.parametrize(
    ("task", "labels", "metric"),
    [
        ({}, ["no", "yes"], "accuracy"),
        ({"multi_label": True}, [["no"], ["yes", "sure"]], "f1"),
        ({"regression": True}, [1, 5], "pearson"),
    ],
)
def test_a_label_that_only_the_last_window_shows_is_learned(
    on_rows, tmp_path, task, labels, metric
):
    def rows(count, length):
        ends = ["it is refused", "it is granted"]
        return [
            [f"{filler(length + n, length + n, 3)} {ends[n % 2]}", labels[n % 2]]
            for n in range(count)
        ]

    recipe = on_rows(
        rows(24, 2000),
        rows(8, 2100),
        task={"type": "classify", "window": 512, "dropout": 0, **task},
        model={"dim": 16, "encoder": {"type": "bag", "dropout": 0}},
        train={"steps": 60, "validate_every": 60, "batch_tokens": 9000, "optimizer": {"lr": 0.03}},
    )
    run = plait.train(recipe, tmp_path / "run")
    assert run.scores["test"][metric] > 95
    assert "truncated" not in run.scores["test"]
    [record] = run.predict([rows(2, 2200)[1][0]], explain=True)
    assert not record["truncated"] and record["windows"] == 9
    assert record["window"] >= 8 and "granted" in record["input_tokens"]


def test_windows_cover_every_token_and_fit_the_stack(on_rows):
    words = [f"u{number}" for number in range(200)]
    run = plait.build(on_rows([*ROWS, [" ".join(words * 2), "0"]], model=MODEL))
    pieces = run.tokenizers["source"].pieces
    for length in range(1, 200):
        windows = ids_in(run, " ".join(words[:length])).encodings
        assert all(len(each.ids) <= 32 for each in windows)
        assert (len(windows) == 1) == (length <= 30)
        assert {x for each in windows for x in pieces(each.ids[1:-1])} == set(words[:length])


@pytest.mark.parametrize("lengths", [(3, 100), (100, 3), (60, 100), (0, 100)])
def test_windows_of_a_pair_repeat_a_short_text_and_cover_both(on_rows, lengths):
    a, b = ([f"{letter}{number}" for number in range(100)] for letter in "ab")
    rows = [[" ".join(a), " ".join(b), label] for label in "01"]
    run = plait.build(on_rows(rows, task={"type": "classify", "pair": True}, model=MODEL))
    texts = [words[:length] for words, length in zip((a, b), lengths, strict=True)]
    windows = ids_in(run, *map(" ".join, texts))
    seen = [set(run.tokenizers["source"].pieces(each.ids)) for each in windows.encodings]
    assert not any(each.truncated for each in windows.encodings)
    assert set().union(*seen) >= {*texts[0], *texts[1]}
    assert all(own >= set(words) for own in seen for words in texts if len(words) < 10)


def test_windows_are_pooled_by_a_soft_maximum_whatever_the_batch(on_rows):
    run, text = plait.build(on_rows(ROWS, model=MODEL)), filler(100)
    ids = torch.tensor([each.ids for each in ids_in(run, text).encodings])
    expected = run.model.eval().logits(ids).exp().mean(0)
    for others in ([], ["w1", filler(300, 1)]):
        record = run.predict([*others, text], details=True)[-1]
        shares = (expected / expected.sum()).tolist()
        assert [*record["probabilities"].values()] == pytest.approx(shares, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [MODEL, {"dim": 8, "decoder": "gru"}, {"dim": 8, "embedding": "fasttext", "encoder": "gru"}],
)
def test_windows_give_the_same_loss_in_training_and_in_scoring(on_rows, model):
    test = [[f"{filler(n, n)} unseen{n} w1", str(n % 3)] for n in (5, 40, 75, 100)]
    run = plait.build(on_rows(ROWS, test, task={"type": "classify", "window": 20}, model=model))
    [batch] = run.batches("test")
    assert run.model.eval().loss(batch).item() == pytest.approx(run.evaluate()["loss"], rel=1e-5)


def test_many_windows_keep_few_activations_and_give_the_same_gradient(on_rows, monkeypatch):
    run = plait.build(on_rows([*ROWS, [filler(3000), "1"]], model=MODEL))
    [batch] = run.batches(tokens=4000)

    def backward():
        kept = []
        run.model.zero_grad()
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: kept.append(x.numel()) or x, lambda x: x
        ):
            loss = run.model.train().loss(batch)
        loss.backward()
        return sum(kept), [each.grad for each in run.model.parameters()]

    whole, expected = backward()
    monkeypatch.setattr(chunked, "CHUNK_TOKENS", 500)
    in_chunks, gradients = backward()
    assert in_chunks < whole / 10
    torch.testing.assert_close(gradients, expected)


@pytest.mark.parametrize(
    "sections",
    [
        {"freeze": ["embedding", "encoder"]},
        {"objectives": ["label", "contrastive"]},
        {"objectives": ["mlm", "label"]},
    ],
)
def test_windows_train_with_a_frozen_encoder_or_other_objectives(on_rows, tmp_path, sections):
    rows = [[filler(10 * n + 5, n), str(n % 2)] for n in range(8)]
    run = plait.train(
        on_rows(rows, [["w3", "0"]], model=MODEL, train={"steps": 2}, **sections), tmp_path / "run"
    )
    assert math.isfinite(run.scores["valid"]["loss"])
    assert "truncated" not in run.scores["valid"]


def test_max_length_truncates_a_text_that_is_read_in_windows(on_rows):
    run = plait.build(on_rows(ROWS, task={"type": "classify", "max_length": 102}, model=MODEL))
    fits, cut = run.predict([filler(100), filler(100) + " w1 w2"], details=True)
    assert (fits["truncated"], cut["truncated"], cut["windows"]) == (False, True, 4)
    assert cut["probabilities"] == pytest.approx(fits["probabilities"])


def test_a_text_tokenized_in_pieces_gives_the_same_windows(on_rows, monkeypatch):
    run, text = plait.build(on_rows(ROWS, model=MODEL, tokenizer="bpe")), filler(400)
    expected = ids_in(run, text)
    monkeypatch.setattr("plait_classify.windows.PIECE_CHARACTERS", 100)
    assert ids_in(run, text) == expected


def test_a_run_stored_before_windows_still_truncates(on_rows, tmp_path):
    plait.build(on_rows(ROWS, model=MODEL)).save(folder := tmp_path / "run")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksums": {}}))
    (folder / "task.json").write_text(json.dumps({"labels": ["0", "1", "2"]}))
    assert plait.load(folder).predict([filler(100)], details=True)[0]["truncated"]
    [record] = plait.load(folder, {"task.window": 32}).predict([filler(100)], details=True)
    assert not record["truncated"]
