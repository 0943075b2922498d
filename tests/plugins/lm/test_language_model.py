"""The task's scores against a token-by-token reading that shares none of its batching."""

import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import PlaitError
from plait.interfaces import Listener, Vocabulary
from plait_lm.scoring import Windowing

BOS, EOS = 1, 2
ENDLESS = [
    "lstm",
    "gru",
    {"type": "rnn", "layers": 2},
    {"type": "mlp", "direct": True},
    {"type": "conv", "position": "none"},
]


@torch.no_grad()
def chance(run, context, token):
    """log p(token | context), from one fresh pass over the context."""
    model, ids = run.model.eval(), torch.tensor([context])
    states = model.decode({"target": ids, "target.mask": ids >= 0}, model.decoder.start()).states
    return float(model.heads["tokens"](states[0, -1]).log_softmax(-1)[token])


def lines_of(run, split="valid"):
    return run.tokenizers["target"].encode([row["text"] for row in run.rows(split)])


@pytest.mark.parametrize("decoder", [*ENDLESS, "transformer", "conv"], ids=str)
def test_sentences_are_scored_token_by_token_with_their_ends(language, decoder):
    run = plait.build(language.override({"model.decoder": decoder, "task.batch_tokens": 16}))
    lines = [[BOS, *line, EOS] for line in lines_of(run)]
    scores = [chance(run, line[:at], line[at]) for line in lines for at in range(1, len(line))]
    size = sum(len(row["text"]) + 1 for row in run.rows("valid"))
    found = run.evaluate("valid")
    assert found["tokens"] == len(scores)
    assert found["perplexity"] == pytest.approx(math.exp(-sum(scores) / len(scores)), rel=1e-5)
    assert found["bits_per_byte"] == pytest.approx(-sum(scores) / math.log(2) / size, rel=1e-5)


@pytest.mark.parametrize("decoder", ENDLESS, ids=str)
def test_a_carried_state_sees_all_the_text_before(language, decoder):
    changes = {"task.context": "running", "task.length": 4, "task.batch_tokens": 7}
    run = plait.build(language.override({"model.decoder": decoder} | changes))
    text = [EOS, *(token for line in lines_of(run) for token in [*line, EOS])]
    total = sum(chance(run, text[:at], text[at]) for at in range(1, len(text)))
    assert run.evaluate("valid")["loss"] == pytest.approx(-total / (len(text) - 1), rel=1e-5)


def test_a_stride_of_one_gives_the_most_context(language):
    decoder = {"type": "transformer", "layers": 1, "position": {"type": "learned", "length": 5}}
    changes = {"model.decoder": decoder, "task.context": "running", "task.stride": 1}
    run = plait.build(language.override(changes))
    text = [EOS, *(token for line in lines_of(run) for token in [*line, EOS])]
    total = sum(chance(run, text[max(at - 5, 0) : at], text[at]) for at in range(1, len(text)))
    assert run.evaluate("valid")["loss"] == pytest.approx(-total / (len(text) - 1), rel=1e-5)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 60), st.integers(1, 12), st.integers(1, 12))
def test_sliding_windows_score_each_token_once(predictions, length, stride):
    stride = min(stride, length)
    windows = list(Windowing(Vocabulary(9), True, length, stride, False).windows(predictions))
    assert [at for _, first, end in windows for at in range(first, end)] == [*range(predictions)]
    assert all(0 <= start <= first and end - start <= length for start, first, end in windows)
    assert all(first - start >= length - stride for start, first, _ in windows[1:])


def test_truncated_bptt_carries_each_streams_state(language, tmp_path):
    """With a rate of nearly 0, the training loss of one lane is the loss of the whole text."""
    still = {"train.optimizer.lr": 1e-12, "model.decoder.dropout": 0, "data.train.limit": 30}
    lane = {"task.context": "running", "task.length": 5, "train.batch_tokens": 5}
    logged = {"train.epochs": 1, "train.log_every": 1000}
    run = plait.train(language.override(still | lane | logged), tmp_path)
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert first["loss"] == pytest.approx(run.evaluate("train")["loss"], rel=1e-5)


class Halt(Listener, name="halt"):
    def on_event(self, event, folder):
        if event.name == "train" and event.step == 5:
            raise KeyboardInterrupt


def test_truncated_bptt_state_survives_resume_and_micro_batches(language, registry, tmp_path):
    plait.register(Halt)
    recipe = language.override(
        {"task.context": "running", "task.length": 7, "train.batch_tokens": 49}
        | {"data.train.limit": 75, "train.log_every": 1, "train.checkpoint_every": 2}
        | {"model.decoder.dropout": 0, "train.optimizer": "sgd"}
    )
    with pytest.raises(KeyboardInterrupt):
        plait.train(recipe.override({"train.listeners": ["halt"]}), tmp_path / "stopped")
    whole = plait.train(recipe, tmp_path / "whole").model.state_dict()
    resumed = plait.train(recipe, tmp_path / "stopped").model.state_dict()
    pieces = plait.train(recipe.override({"train.accumulate": 3}), tmp_path / "pieces")
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    torch.testing.assert_close(pieces.model.state_dict(), whole)


def test_a_corpuss_own_unknown_word_and_new_words_are_counted(language, tmp_path):
    (tmp_path / "train").write_text("a <unk> b\nb a\n")
    (tmp_path / "valid").write_text("a <unk> zebra\n")
    data = {name: {"type": "text", "path": tmp_path / name} for name in ("train", "valid")}
    words = {"type": "word", "split": "whitespace", "unknown": "<unk>"}
    found = plait.build(language.override({"data": data, "tokenizer": words})).evaluate("valid")
    assert (found["tokens"], found["unknown"]) == (4, 2)


def test_each_line_is_scored_alone(lstm, cli):
    texts = ["one two", "", "five"]
    records = lstm.score(texts)
    assert records[0]["tokens"] == ["one", "two", "</s>"]
    [[five]] = lstm.tokenizers["target"].encode(["five"])
    expected = [chance(lstm, [EOS], five), chance(lstm, [EOS, five], EOS)]
    assert records[2]["token_scores"] == pytest.approx(expected, abs=1e-5)
    printed = cli("score", lstm.folder, stdin="\n".join(texts)).stdout.split()
    assert [*map(float, printed)] == pytest.approx(
        [r["log_probability"] for r in records], abs=1e-5
    )


@pytest.mark.parametrize("search", ["greedy", "beam", "sample"])
@pytest.mark.parametrize("decoder", ["lstm", "transformer", "conv", "mlp"])
def test_batched_generation_matches_single_prompts(language, decoder, search):
    run = plait.build(language.override({"model.decoder": decoder, "search": search}))
    prompts = ["one", "", "two three four five", "eight one "]
    together = run.predict(prompts)
    assert together == [run.predict([prompt])[0] for prompt in prompts]
    assert together[1] == ""
    assert all(map(str.startswith, together, prompts)) and "  " not in together[3]
    with torch.no_grad():
        run.model.eval()
        assert ["".join(run.task.stream(run, prompt)) for prompt in prompts] == together


def test_a_continuations_probability_is_its_score(lstm):
    [record] = lstm.predict(["one two"], explain=True)
    [scored] = lstm.score([record["output"]])
    assert record["log_probability"] == pytest.approx(sum(scored["token_scores"][2:]), abs=1e-4)
    assert record["token_scores"] == pytest.approx(scored["token_scores"][:-1], abs=1e-4)


def test_an_empty_line_is_continued_on_request(lstm):
    run = plait.load(lstm.folder, {"task.continue_empty": True, "search.n_best": 8})
    [record] = run.predict([""], details=True)
    assert len({each["output"] for each in record["hypotheses"]}) > 3


def test_position_limits(language, caplog):
    decoder = {"type": "transformer", "position": {"type": "learned", "length": 4}}
    run = plait.build(language.override({"model.decoder": decoder, "search": "greedy"}))
    assert len(run.predict(["one two"])[0].split()) <= 3
    assert "limit of 4 positions" in caplog.text
    with pytest.raises(PlaitError, match="leaves none of the model's 4"):
        run.predict(["one two three"])
    assert len(run.score(["one " * 20])[0]["token_scores"]) == 21
    [attention, *_] = run.predict(["one"], explain=True)[0]["attention"]
    assert torch.tensor(attention["weights"]).triu(1).sum() == 0


@pytest.mark.parametrize("position", ["sinusoidal", "rotary", {"type": "learned", "length": 9}])
@torch.no_grad()
def test_generation_sees_only_the_context_length(language, position):
    decoder = {"type": "transformer", "layers": 2, "position": position}
    run = plait.build(language.override({"model.decoder": decoder, "task.length": 4}))
    run.model.eval()
    scorer, texts = run.scorer(), [[BOS, 4, 5], [BOS]]
    state, tokens = scorer.start({}), torch.tensor([[BOS, 4, 5], [BOS, 0, 0]])
    for step in range(7):
        found = scorer.step(tokens, tokens != 0, state)[:, 6].tolist()
        assert found == pytest.approx([chance(run, text[-4:], 6) for text in texts], abs=1e-5)
        if step == 2:  # the row that passed the window leaves, and the other has not yet
            state.reorder(torch.tensor([1]))
            del texts[0]
        texts = [[*text, 4 + step] for text in texts]
        tokens = torch.tensor([text[-1:] for text in texts])
    [record] = run.predict(["one two three four five"], explain=True)
    assert record["attention"][0]["queries"] == ["<s>", "one", "two", "three"]


def test_more_new_tokens_only_extend_a_sample(lstm):
    prompts = ["one", "two", "three", "four five"]
    short, long = (plait.load(lstm.folder, {"task.new_tokens": n}).predict(prompts) for n in (2, 9))
    assert short != long and all(map(str.startswith, long, short))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.encoder": "gru"}, "has no encoder"),
        ({"model.decoder": None}, "needs a decoder"),
        ({"task.stride": 2}, "uses no windows"),
        ({"model.decoder": "transformer", "task.length": 4, "task.stride": 5}, "would skip"),
        ({"model.decoder": "conv", "task.length": 9999}, "limit of"),
        ({"objectives": ["next_token", "sampled_softmax"]}, "already predicts"),
        ({"search.temperature": 0}, "search: greedy"),
        ({"search.temperature": 1e-50}, "search: greedy"),
    ],
)
def test_invalid_language_model_options_are_refused(language, changes, words):
    with pytest.raises(PlaitError, match=words):
        language.override(changes).check()


def test_an_empty_corpus_is_named(language, tmp_path):
    (tmp_path / "empty.txt").write_text("\n \n")
    with pytest.raises(PlaitError, match=r"empty\.txt: no records"):
        plait.build(language.override({"data.train.path": tmp_path / "empty.txt"}))


def test_an_impossible_text_gives_valid_json(language, cli, tmp_path):
    predictor = {"type": "ngram", "smoothing": "maximum_likelihood"}
    counted = language.override({"model": None, "objectives": [], "train": "count"})
    plait.train(counted.override({"model.predictor": predictor}), tmp_path)
    printed = cli("score", tmp_path, "one one one", "--json").stdout
    assert json.loads(printed, parse_constant=pytest.fail)["log_probability"] is None
