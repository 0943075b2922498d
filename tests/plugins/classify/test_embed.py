import numpy as np
import pytest
import torch
from scipy import stats

import plait
from plait import PlaitError
from plait.interfaces import collate

PAIRS = [["ab c", "ab", "5"], ["c", "b a", "1"], ["你好 a", "c, c", "2"], ["a", "cab", "2.5"]]


@pytest.fixture
def embedder(on_rows, tmp_path):
    def make(kind="encoder", **options):
        model = {"dim": 4, kind: {"type": "lstm", "layers": 3}}
        task = {"type": "embed", **options}
        recipe = on_rows(
            PAIRS, task={"type": "classify", "pair": True}, tokenizer="char", model=model
        )
        if not (folder := tmp_path / kind).exists():
            plait.build(recipe).save(folder)
        return plait.load(folder, {"task": task, "data": recipe.to_dict()["data"]})

    return make


def layers_of(run, text):
    tokenizer = run.tokenizers["source"]
    ids, _ = tokenizer.frame(tokenizer.encode([text])[0])
    with torch.no_grad():
        return [each[0] for each in run.model.encode(collate({"source": [ids]})).layers]


def test_sentence_embeddings_from_chosen_layers(embedder):
    run = embedder(layers=[1, -1])
    found = run.predict(["ab c ab", "c", " "], details=True)
    low, _, top = layers_of(run, "c")
    expected = torch.cat([low.mean(0), top.mean(0)])
    assert found[1]["vector"] == pytest.approx(expected.tolist(), abs=1e-6)
    assert (found[2]["output"], found[2]["vector"]) == ("", [0] * 16)

    [record] = embedder(layers=[1, 3], join="mean", normalize=True).predict(["c"], details=True)
    summed = (low + top).mean(0)
    assert record["vector"] == pytest.approx((summed / summed.norm()).tolist(), abs=1e-6)


def test_word_embeddings_pool_their_own_tokens(embedder):
    run, text = embedder(unit="word", pooling="max"), "ab, 你好c"
    record, empty = run.predict([text, ""], details=True)
    assert record["words"] == ["ab", ",", "你", "好", "c"] and empty["vectors"] == []
    top = layers_of(run, text)[-1]  # <s> a b , space 你 好 c </s>
    expected = torch.stack([top[1:3].amax(0), top[3], top[5], top[6], top[7]])
    torch.testing.assert_close(torch.tensor(record["vectors"]), expected)
    [cut] = embedder(unit="word", max_length=5).predict([text], details=True)
    assert cut["words"] == ["ab", ","] and cut["truncated"]


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_pairs_are_scored_by_cosine_similarity(embedder, kind):
    run = embedder(kind, normalize=True)
    vectors = [[each["vector"] for each in run.predict(row[:2], details=True)] for row in PAIRS]
    cosines, gold = [np.dot(*each) for each in vectors], [float(row[2]) for row in PAIRS]
    scores = {key: each for key, each in run.evaluate().items() if "_ci_" not in key}
    assert scores == pytest.approx(
        {
            "examples": 4,
            "spearman": 100 * stats.spearmanr(cosines, gold)[0],
            "pearson": 100 * stats.pearsonr(cosines, gold)[0],
        },
        abs=0.05,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"layers": [4]}, "has 3 layer"), ({"join": "mean"}, "one")],
)
def test_invalid_layers_are_refused(embedder, options, message):
    with pytest.raises(PlaitError, match=message):
        embedder(**options).predict(["a"])


def test_embed_loads_a_trained_backbone_and_writes_an_array(tickets, cli, tmp_path):
    texts, out = ["my parcel", "crash"], tmp_path / "vectors.npy"
    assert (
        cli("predict", tickets.folder, *texts, "--set", "task=embed", "--out", out).exit_code == 0
    )
    expected = torch.stack([layers_of(tickets, text)[-1].mean(0) for text in texts])
    torch.testing.assert_close(torch.from_numpy(np.load(out)), expected)


def test_embed_loads_only_a_translators_encoder(recipe, tmp_path):
    (translator := plait.build(recipe)).save(tmp_path / "run")
    translator.model.eval()
    run = plait.load(tmp_path / "run", ["task=embed"])
    assert run.model.decoder is None
    expected = layers_of(translator, "a")[-1].mean(0).tolist()
    assert run.predict(["a"], details=True)[0]["vector"] == pytest.approx(expected, abs=1e-6)
