"""Laws that must hold for any input: of overrides, merging, epochs, tokenizers and search."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import Recipe
from plait.config.nodes import Origin
from plait.config.yaml_io import parse, to_yaml
from plait.data.batching import plan_streams
from plait.interfaces import Scorer, State, Vocabulary
from plait_search import Beam, Greedy, Sample
from plait_tokenizers import WordPiece

quick = settings(derandomize=True, deadline=None, max_examples=20)

BASE = {
    "task": "translate",
    "tokenizer": "word",
    "model": {"dim": 8, "encoder": "gru", "decoder": {"type": "gru", "layers": 3}},
}
changes = st.fixed_dictionaries(
    {},
    optional={
        "model.dim": st.integers(1, 64),
        "model.encoder.dropout": st.floats(0, 0.9),
        "model.decoder.layers": st.none() | st.integers(1, 4),
        "tokenizer.lowercase": st.booleans(),
        "train.seed": st.integers(0, 9),
        "train.optimizer.lr": st.floats(1e-9, 1),
        "search.size": st.integers(1, 9),
    },
)


def nested(dotted):
    sections = {}
    for key, value in dotted.items():
        *above, name = key.split(".")
        within = sections
        for step in above:
            within = within.setdefault(step, {})
        within[name] = value
    return sections


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    (file := tmp_path_factory.mktemp("parent") / "base.yaml").write_text(to_yaml(BASE))
    return str(file)


@quick
@given(changes, changes)
def test_overrides_in_turn_at_once_and_in_a_child_recipe_agree(parent, first, second):
    base, both = Recipe.load(parent), first | second
    expected = base.override(both).to_dict()
    assert base.override(first).override(second).to_dict() == expected
    assert Recipe.from_dict({"extends": parent, **nested(both)}).to_dict() == expected
    typed = [f"{key}={'null' if v is None else v}" for key, v in reversed(both.items())]
    assert base.override(typed).to_dict() == expected
    for key, value in both.items():
        found = expected
        for step in key.split("."):
            found = found[step]
        assert value is None or found == value


words = st.text(max_size=8) | st.sampled_from(["no", "null", "1e-4", "007", "<<", "2024-01-02"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words


@settings(quick, max_examples=60)
@given(st.dictionaries(words, scalars | st.lists(scalars, max_size=3), max_size=3))
def test_a_written_recipe_reads_back(data):
    assert parse(to_yaml(data), Origin("", "")).plain() == data


@quick
@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(1, 60))
def test_lanes_hold_each_example_once_and_in_order(sizes, tokens):
    plan = plan_streams(sizes, tokens)
    lanes = [[batch[row] for batch in plan if row < len(batch)] for row in range(len(plan[0]))]
    assert np.concatenate(lanes).tolist() == list(range(len(sizes)))


@pytest.fixture(scope="module")
def run(recipe):
    return plait.build(recipe)


@settings(quick, max_examples=5)
@given(st.integers(1, 999), st.integers(0, 9))
def test_an_epoch_holds_each_example_once(run, tokens, seed):
    sources = [
        ids[mask].tolist()
        for batch in run.batches("test", tokens=tokens, seed=seed, prepared=False)
        for ids, mask in zip(batch["source"], batch["source.mask"], strict=True)
    ]
    decoded = run.tokenizers["source"].decode(sources)
    assert sorted(decoded) == sorted(row["source"] for row in run.rows("test"))


@quick
@given(st.lists(st.text("abcé", min_size=1, max_size=6), min_size=1, max_size=5))
def test_word_pieces_join_to_the_words_that_they_came_from(words):
    tokenizer, text = WordPiece(WordPiece.Options(lowercase=False)), " ".join(words)
    tokenizer.fit([text] * 3)
    assert tokenizer.decode(tokenizer.encode([text])) == [text]


class Chain(Scorer):
    """Each token depends on the one before."""

    vocabulary = Vocabulary(8)

    def __init__(self, seed):
        self.table = torch.randn(8, 8, generator=torch.Generator().manual_seed(seed)) * 3

    def step(self, tokens, mask, state):
        return self.table.log_softmax(1)[tokens[:, -1]]


@quick
@given(
    st.integers(0, 999),
    st.lists(st.integers(0, 6), min_size=1, max_size=3),
    st.sampled_from([(Greedy, {}), (Beam, {"size": 3}), (Sample, {}), (Sample, {"top_k": 2})]),
)
def test_any_search_keeps_each_cap_and_writes_only_text(seed, caps, search):
    kind, options = search
    prompt = torch.ones(len(caps), 1, dtype=torch.long)
    found = kind(kind.Options(**options)).search(
        Chain(seed), State(), prompt, prompt > 0, torch.tensor(caps)
    )
    for cap, [best] in zip(caps, found, strict=True):
        assert len(best.tokens) <= cap and not set(best.tokens) & Chain.vocabulary.control
