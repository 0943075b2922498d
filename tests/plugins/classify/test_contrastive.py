import csv
import json
import math
import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score

import plait
import stand_ins
from plait import PlaitError
from plait.interfaces import collate
from plait.nn import encode_by_length

THINGS = stand_ins.WORDS[2:18]
TRIPLETS = [[f"{a} {b}", f"the {a} the {b} the", f"the {b} of {b}"] for a, b in pairwise(THINGS)]
CLASSES = [
    [f"{THINGS[n % 4]} {' '.join(random.Random(n).sample(THINGS[4:], 1 + n % 9))}", "abcd"[n % 4]]
    for n in range(48)
]


def table(file, rows, header=None, **options):
    with file.open("w", newline="") as stream:
        if file.suffix == ".jsonl":
            stream.writelines(json.dumps(dict(zip(header, r, strict=True))) + "\n" for r in rows)
        else:
            writer = csv.writer(stream, delimiter="\t" if file.suffix == ".tsv" else ",")
            writer.writerows([*[header] * bool(header), *rows])
    return {"type": file.suffix[1:], "path": str(file), **options}


def recipe_on(split, **sections):
    usual = {
        "task": "embed",
        "objectives": ["contrastive"],
        "data": {"train": split, "valid": split},
        "tokenizer": "word",
        "model": {"dim": 16, "encoder": {"type": "gru", "dropout": 0}},
        "train": {"steps": 3},
    }
    return plait.Recipe.from_dict(usual | sections)


def vectors(run, texts):
    return torch.tensor([each["vector"] for each in run.predict(texts, details=True)])


def cosines(run, texts):
    unit = torch.nn.functional.normalize(vectors(run, texts).double())
    return unit @ unit.T


def whole_loss(run):
    [batch] = run.batches("train", tokens=10**6)
    return run.model.eval().loss(batch)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "e5-small"
    sizes = stand_ins.MINILM | {"initializer_range": 0.5}
    stand_ins.write_checkpoint(folder, "BertModel", sizes)
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (path, kind) in enumerate(modules)
    ]
    stand_ins.write_lines(folder / "modules.json", [json.dumps(listed)])
    pooling = {"word_embedding_dimension": 8, "pooling_mode": "max"}
    stand_ins.write_lines(folder / "1_Pooling/config.json", [json.dumps(pooling)])
    return folder


def pretrained(split, checkpoint):
    sections = {"task": "embed", "objectives": ["contrastive"], "init": {"from": str(checkpoint)}}
    train = {"steps": 3, "optimizer": {"lr": 0.01}}
    return plait.Recipe.from_dict(
        sections | {"data": {"train": split, "valid": split}, "train": train}
    )


@pytest.mark.parametrize("width", [2, 3])
def test_contrastive_loss_equals_that_of_sentence_transformers(tmp_path, checkpoint, width):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    header, rows = ["anchor", "positive", "negative"][:width], [r[:width] for r in TRIPLETS]
    run = plait.build(pretrained(table(tmp_path / "a.csv", rows, header), checkpoint))
    peer = SentenceTransformer(str(checkpoint), device="cpu").eval()
    prompts = ["query: ", "passage: ", "passage: "]
    columns = [[prompts[n] + row[n] for row in rows] for n in range(width)]
    expected = MultipleNegativesRankingLoss(peer)([*map(peer.preprocess, columns)], None)
    assert whole_loss(run).item() == pytest.approx(expected.item(), rel=1e-4)


def by_hand(similarity, anchor, positives, negatives):
    rivals = sum(math.exp(20 * similarity[anchor, n]) for n in negatives)
    own = [math.exp(20 * similarity[anchor, p]) for p in positives]
    return np.mean([-math.log(each / (each + rivals)) for each in own])


@pytest.mark.parametrize("spelled", [False, True])
def test_duplicates_and_known_matches_are_not_negatives(tmp_path, spelled):
    texts = ["bank river", "king man", "rates interest", "it would", "they sat"]
    pairs = [(0, 1), (0, 2), (3, 1), (4, 0)]
    rows = [[texts[a], texts[b]] for a, b in pairs]
    recipe = recipe_on(table(tmp_path / "a.csv", rows * 2, ["text", "pair"]))
    unknown = {"model.embedding": "characters", "tokenizer.min_count": 5}
    run = plait.build(recipe.override(unknown if spelled else {}))
    s = cosines(run, texts)
    negatives = {0: [], 3: [2, 0] * 2, 4: [1, 2, 1] * 2}
    expected = np.mean([by_hand(s, a, [p], negatives[a]) for a, p in pairs])
    assert whole_loss(run).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("task", ["embed", {"type": "classify", "pooling": "mean"}])
def test_contrastive_loss_on_classes_by_hand(tmp_path, task):
    split = table(tmp_path / "a.csv", CLASSES, ["text", "label"])
    run = plait.build(recipe_on(split, task=task))
    run.save(tmp_path / "run")
    s = cosines(plait.load(tmp_path / "run", {"task": "embed"}), [text for text, _ in CLASSES])
    losses = []
    for anchor, (text, label) in enumerate(CLASSES):
        others = [(n, each == label) for n, (own, each) in enumerate(CLASSES) if own != text]
        sides = [[n for n, alike in others if alike == wanted] for wanted in (True, False)]
        losses.append(by_hand(s, anchor, *sides))
    assert whole_loss(run).item() == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_every_text_has_a_partner_of_its_class_in_its_batch(tmp_path, seed):
    chance = random.Random(seed)
    labels = [label for label in range(30) for _ in range(chance.randint(2, 9))]
    rows = [[f"w{n} " + "a " * chance.randint(0, 30), label] for n, label in enumerate(labels)]
    run = plait.build(recipe_on(table(tmp_path / "a.csv", rows, ["text", "label"])))
    batches = [each["label"][:, 0] for each in run.batches("train", tokens=1, seed=seed)]
    assert sum(map(len, batches)) == len(rows) and len(batches) == len(rows) // 16
    assert all(each.unique(return_counts=True)[1].min() >= 2 for each in batches)


@pytest.mark.parametrize(
    ("rows", "header", "cut"),
    [
        (TRIPLETS, ["anchor", "positive", "negative"], {"train.accumulate": 4}),
        (CLASSES, ["text", "label"], {"train.accumulate": 3}),
        (CLASSES, ["text", "label"], {"train.accumulate": 2, "train.processes": 2}),
    ],
)
def test_accumulation_and_ranks_keep_the_in_batch_negatives(tmp_path, rows, header, cut):
    train = {"steps": 3, "optimizer": {"type": "sgd", "lr": 0.1}, "clip": 0}
    recipe = recipe_on(table(tmp_path / "a.csv", rows, header), train=train)
    whole, parts = (
        plait.train(recipe, tmp_path / "a"),
        plait.train(recipe.override(cut), tmp_path / "b"),
    )
    torch.testing.assert_close(
        whole.model.state_dict(), parts.model.state_dict(), atol=2e-5, rtol=0
    )
    before = plait.build(recipe).model.embedding.table
    assert (whole.model.embedding.table - before).abs().max() > 1e-3


@pytest.mark.parametrize(
    "model",
    [
        {"encoder": "lstm"},
        {"encoder": {"type": "conv", "layers": 1}},
        {"encoder": {"type": "transformer", "layers": 1}},
        {"decoder": {"type": "transformer", "layers": 1}},
        {"encoder": "bag"},
    ],
    ids=str,
)
def test_any_stack_learns_to_retrieve(tmp_path, model):
    rows = [
        [f"{a} {a}", f"{b}s of" + " it" * n]
        for n, (a, b) in enumerate(zip(THINGS, THINGS[::-1], strict=True))
    ]
    train = {"steps": 60, "validate_every": 60, "optimizer": {"lr": 0.01}}
    split = table(tmp_path / "a.jsonl", rows, ["question", "answer"])
    recipe = recipe_on(split, model={"dim": 16, **model}, train=train)
    assert plait.build(recipe).evaluate("valid")["accuracy@1"] < 40
    assert plait.train(recipe, tmp_path / "run").scores["valid"]["accuracy@1"] > 80


def test_encoding_by_length_gives_the_states_of_one_pass(tmp_path):
    model = plait.build(recipe_on(table(tmp_path / "a.tsv", CLASSES, header=None))).model.eval()
    batch = collate({"source": [[5 + n % 7] * (1 + n * 7 % 40) for n in range(50)]})
    sizes = []
    found = encode_by_length(
        lambda b: sizes.append(b["source"].numel()) or model.encode(b), batch, "source"
    )
    expected, real = model.encode(batch), batch["source.mask"]
    assert sum(sizes) < 0.75 * real.numel() and torch.equal(found.mask, real)
    torch.testing.assert_close(found.states[real], expected.states[real])
    torch.testing.assert_close(found.summary, expected.summary)


@pytest.mark.parametrize("by_class", [False, True])
def test_retrieval_metrics_equal_brute_force(tmp_path, by_class):
    chance, texts = random.Random(0), list(dict.fromkeys(text for text, _ in CLASSES))
    if by_class:
        label = dict(CLASSES)
        rows, header, documents = [[t, label[t]] for t in texts], ["text", "label"], texts
        relevant = {t: {o for o in texts if label[o] == label[t] and o != t} for t in texts}
    else:
        rows = [[chance.choice(texts[:12]), chance.choice(texts[12:])] for _ in range(40)]
        header, documents = ["query", "passage"], sorted({row[1] for row in rows})
        relevant = {query: {b for a, b in rows if a == query} for query, _ in rows}
    run = plait.build(
        recipe_on(table(tmp_path / "a.csv", rows, header), task={"type": "embed", "top_k": 5})
    )
    similarity, found = cosines(run, texts), []
    for query, wanted in relevant.items():
        scores = {
            d: similarity[texts.index(query), texts.index(d)].item()
            for d in documents
            if d != query
        }
        top = [each in wanted for each in sorted(scores, key=scores.get, reverse=True)[:5]]
        ndcg = ndcg_score([[d in wanted for d in scores]], [list(scores.values())], k=5)
        mrr = 1 / (top.index(True) + 1) if any(top) else 0
        found.append([ndcg, mrr, top[0], top[0] / len(wanted), sum(top) / len(wanted)])
    scores = run.evaluate("valid")
    names = ["ndcg@5", "mrr@5", "accuracy@1", "recall@1", "recall@5"]
    assert [scores[name] for name in names] == pytest.approx(100 * np.mean(found, 0))


A, B, C = TRIPLETS[0]
PAIR, TRIPLET = {"text": A, "pair": B}, {"text": A, "pair": B, "negative": C}


@pytest.mark.parametrize(
    ("suffix", "header", "row", "options", "expected"),
    [
        ("csv", ["id", "Query", "Passage"], [1, A, B], {}, PAIR),
        ("csv", ["answer", "question", "category"], [B, A, "x"], {}, PAIR),
        ("jsonl", ["query", "document"], [A, B], {}, PAIR),
        ("jsonl", ["query", "pos", "neg"], [A, [B, A], [C]], {}, TRIPLET),
        ("tsv", ["negative", "anchor", "positive"], [C, A, B], {}, TRIPLET),
        ("csv", ["q", "d", "n"], [A, B, C], {"query": "q", "pair": "d", "negative": 3}, TRIPLET),
        ("csv", ["title", "text"], [A, B], {}, {"text": B, "pair": A}),
        ("csv", ["text1", "text2", "label"], [A, B, 1], {}, PAIR | {"label": "1"}),
        ("csv", ["text", "pair", "label"], [A, B, "x"], {"label": False}, PAIR),
        (
            "csv",
            ["query", "positive", "negative_1", "negative_2"],
            [A, B, C, A],
            {},
            TRIPLET | {"negative_2": A},
        ),
    ],
)
def test_columns_are_found_by_their_names(tmp_path, suffix, header, row, options, expected):
    run = plait.build(recipe_on(table(tmp_path / f"a.{suffix}", [row] * 3, header, **options)))
    assert next(run.rows()) == expected


@pytest.mark.parametrize(
    ("rows", "header", "fields"),
    [
        (TRIPLETS, None, ["text", "pair", "negative"]),
        ([row[:2] for row in TRIPLETS], None, ["text", "pair"]),
        ([[*row[:2], n / 3] for n, row in enumerate(TRIPLETS)], None, ["text", "pair", "label"]),
        (CLASSES, None, ["text", "label"]),
        ([row[::-1] for row in CLASSES], None, ["label", "text"]),
        (CLASSES, ["text", "target"], ["text", "label"]),
        (CLASSES, ["utterance", "queue"], ["text", "label"]),
    ],
)
def test_columns_are_found_by_their_values(tmp_path, rows, header, fields):
    run = plait.build(recipe_on(table(tmp_path / "a.tsv", rows, header)))
    assert next(run.rows()) == dict(zip(fields, map(str, rows[0]), strict=True))


@pytest.mark.parametrize(
    ("yes", "no", "task"),
    [
        (1, 0, {}),
        (True, False, {}),
        (4.6, 2.2, {}),
        ("ENTAILMENT", "neutral", {}),
        (0, 2, {"positive": [0]}),
    ],
)
def test_pairs_that_do_not_match_become_hard_negatives(tmp_path, caplog, yes, no, task):
    rows = [row for a, p, n in TRIPLETS for row in ([a, n, no], [a, p, yes])]
    labelled = table(tmp_path / "a.jsonl", rows, ["sentence1", "sentence2", "score"])
    run = plait.build(recipe_on(labelled, task={"type": "embed", **task}))
    assert "15 of the 30 training pairs" in caplog.text
    triplets = table(tmp_path / "b.jsonl", TRIPLETS, ["anchor", "positive", "negative"])
    run.save(tmp_path / "run")
    same = plait.load(tmp_path / "run", {"data": {"train": triplets, "valid": triplets}})
    found, expected = run.evaluate("valid"), same.evaluate("valid")
    for name in ("loss", "queries", "documents", *run.task.metrics):
        assert found[name] == pytest.approx(expected[name], rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "header", "task", "message"),
    [
        ([[A, B, n] for n in range(3)], ["premise", "hypothesis", "label"], {}, "task.positive"),
        ([[A, B, 0]], ["text", "pair", "label"], {}, "no training pair matches"),
        ([[A, B]], ["en", "de"], {}, "'en', 'de', which does not show"),
        ([[A, "x"], [B, "y"]], ["text", "label"], {}, "two texts in a class"),
        ([[A, B]], ["text", "pair"], {"layers": [1]}, "top layer"),
    ],
)
def test_unclear_contrastive_data_is_refused(tmp_path, rows, header, task, message):
    with pytest.raises(PlaitError, match=message):
        plait.build(
            recipe_on(table(tmp_path / "a.csv", rows, header), task={"type": "embed", **task})
        )


def test_export_gives_the_same_vectors_and_prompts_in_sentence_transformers(
    tmp_path, checkpoint, cli
):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    split = table(tmp_path / "a.csv", TRIPLETS, ["anchor", "positive", "negative"])
    run = plait.train(pretrained(split, checkpoint), tmp_path / "run")
    assert cli("export", tmp_path / "run", "--out", tmp_path / "st", "--to", "hf").exit_code == 0
    peer, texts = SentenceTransformer(str(tmp_path / "st"), device="cpu"), TRIPLETS[0]
    as_documents = plait.load(tmp_path / "run", {"task.prompt": "passage: "})
    for ours, theirs in [
        (run, peer.encode),
        (run, peer.encode_query),
        (as_documents, peer.encode_document),
    ]:
        np.testing.assert_allclose(vectors(ours, texts), theirs(texts), atol=1e-5)
    queries, corpus = {a: a for a, _, _ in TRIPLETS}, {x: x for row in TRIPLETS for x in row[1:]}
    scores = InformationRetrievalEvaluator(queries, corpus, {a: {p} for a, p, _ in TRIPLETS})(peer)
    for name in run.task.metrics:
        assert run.scores["valid"][name] == pytest.approx(100 * scores[f"cosine_{name}"])


def test_a_study_compares_retrieval(tmp_path, cli):
    split = table(tmp_path / "a.csv", CLASSES, ["text", "label"])
    recipe = recipe_on(split, data={"train": split, "split": {"valid": 12, "test": 12}})
    (tmp_path / "r.yaml").write_text(recipe.to_yaml())
    assert cli("data", tmp_path / "r.yaml").exit_code == 0
    result = cli(
        "ablate",
        tmp_path / "r.yaml",
        "objectives.0.scale=5,10",
        "--seeds",
        2,
        "--out",
        tmp_path / "s",
    )
    assert result.exit_code == 0 and "ndcg@10" in result.stdout, result.output


def test_retrieval_errors_are_the_queries_whose_nearest_text_is_of_another_class(tmp_path):
    run = plait.build(recipe_on(table(tmp_path / "a.csv", CLASSES, ["sentence", "intent"])))
    similar = cosines(run, [text for text, _ in CLASSES]).fill_diagonal_(-2)
    nearest = [CLASSES[number][1] for number in similar.argmax(1)]
    wrong = [n + 2 for n, (_, label) in enumerate(CLASSES) if nearest[n] != label]
    assert [error["line"] for error in run.errors("valid")] == wrong != []


def test_many_small_classes_are_validated_against_training_texts(tmp_path):
    rows = [[f"w{n // 3} w{n // 3} {THINGS[n % 16]}", n // 3] for n in range(90)]
    split = table(tmp_path / "a.csv", rows, ["text", "label"])
    run = plait.train(
        recipe_on(split, data={"train": split, "split": {"valid": 10}}), tmp_path / "r"
    )
    assert (run.scores["valid"]["queries"], run.scores["valid"]["documents"]) == (10, 20)
