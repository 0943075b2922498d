"""Sampling seeds, length caps and input limits, for translators and language models alike."""

import itertools
import json
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

import plait

WORDS = list("abcdefgh")
INPUTS = [" ".join(words) for words in itertools.product(WORDS, repeat=3)][:240]
TASKS = ["translate", "language_model"]
SEARCHES = ["greedy", "beam", {"type": "beam", "early_stopping": False}, "sample"]


@pytest.fixture
def build(tmp_path):
    """Builds a run in which every word is equally likely, and the end token has a fixed logit."""

    def build(task, *, cap, end, search="sample", stack="gru", **options):
        line = " ".join(WORDS)
        row = {"source": line, "target": line} if task == "translate" else {"text": line}
        (file := tmp_path / "rows.jsonl").write_text((json.dumps(row) + "\n") * 4)
        split = {"type": "jsonl", "path": str(file)}
        model = {"dim": 8, "decoder": stack}
        if task == "translate":
            model["encoder"] = stack
            options |= {"output_ratio": 0, "output_extra": cap}
        else:
            options |= {"new_tokens": cap}
        sections = {"task": {"type": task, **options}, "tokenizer": "word", "search": search}
        data = {"train": split, "valid": split}
        run = plait.build(plait.Recipe.from_dict(sections | {"data": data, "model": model}))
        head = run.model.heads["tokens"]
        with torch.no_grad():
            head.weight.zero_(), head.bias.zero_()
            head.bias[run.tokenizers["target"].vocabulary.eos] = end
        return run

    return build


def written(run, inputs):
    records = run.predict(inputs, details=True)
    return [each.get("continuation", each["output"]).split() for each in records]


@pytest.mark.parametrize("task", TASKS)
def test_sampling_is_independent_across_inputs_and_of_the_batch(build, task):
    run = build(task, cap=10, end=-50)
    texts = written(run, INPUTS)
    assert len(set(map(tuple, texts))) == len(INPUTS)
    assert chisquare(list(Counter(text[0] for text in texts).values())).pvalue > 0.001
    assert written(run, INPUTS[::-7]) == texts[::-7]
    assert written(run, INPUTS[5:6]) == texts[5:6]
    longer = written(build(task, cap=12, end=-50), INPUTS[:5])
    assert [text[:10] for text in longer] == texts[:5]


@pytest.mark.parametrize("search", SEARCHES, ids=str)
@pytest.mark.parametrize("task", TASKS)
def test_finish_reason_says_why_an_output_stopped(build, task, search):
    for end, reason in [(-50, "length"), (50, "stop")]:
        run = build(task, cap=3, end=end, search=search)
        record, empty = run.predict(["a b", ""], details=True)
        assert (record["finish_reason"], record["truncated"]) == (reason, False)
        assert record["hypotheses"][0]["finish_reason"] == reason
        assert empty["finish_reason"] == "stop"


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_a_high_length_limit_costs_no_steps_when_the_answer_is_short(build, search):
    run, steps = build("translate", cap=100_000, end=8, search=search), []
    run.model.decoder.register_forward_hook(lambda *_: steps.append(1))
    assert run.predict(["a b"]) == [""]
    assert 0 < len(steps) < 10


@pytest.mark.parametrize("search", ["greedy", "beam", "sample"])
def test_min_tokens_and_banned_sequences(build, search):
    ids = build("translate", cap=1, end=0).tokenizers["target"].words()
    banned = [[ids[word]] for word in WORDS[2:]] + [[ids[word]] * 2 for word in "ab"]
    search = {"type": search, "min_tokens": 4, "banned": banned}
    assert build("translate", cap=9, end=50, search=search).predict(["c"])[0] in (
        "a b a b",
        "b a b a",
    )
    assert len(build("translate", cap=2, end=50, search=search).predict(["c"])[0].split()) == 2


@pytest.mark.parametrize("position", ["sinusoidal", "rotary", "relative", "none"])
@pytest.mark.parametrize(("task", "limit"), [("translate", 2048), ("language_model", 100_000)])
def test_an_input_past_the_limit_is_refused(build, task, limit, position):
    stack = {"type": "transformer", "layers": 1, "position": position}
    run = build(task, cap=1, end=0, stack=stack | {"self_attention": {"heads": 1}})
    for text in "a " * (limit + 1), "a" * 20_000_000:
        with pytest.raises(plait.PlaitError, match=rf"limit of {limit:,} tokens.*max_input_length"):
            run.predict(["a", text])


def test_scoring_truncates_a_source_past_the_input_limit(build, caplog):
    run = build("translate", cap=1, end=0, max_input_length=5)
    assert not run.predict(["a " * 5], details=True)[0]["truncated"]
    assert run.evaluate("valid")["examples"] == 4
    assert "4 source text(s) exceed the model's limit" in caplog.text


def test_a_prompt_longer_than_the_window_is_marked_truncated(build):
    run = build("language_model", cap=2, end=0, stack="transformer", length=4)
    records = run.predict(["a b c d", "a b c d e"], explain=True)
    assert [each["truncated"] for each in records] == [False, True]
    assert all(len(each["token_scores"]) == len(each["output_tokens"]) for each in records)
