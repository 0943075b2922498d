"""CTranslate2, given an export and the manual's code, writes what Plait does."""

import json
import sys

import ctranslate2
import pytest
import sentencepiece

import plait
from plait import PlaitError
from plugins.hub.test_tiny import FLAN, TEXTS, saved  # noqa: F401 (a fixture)

SHORT = {"task.output_ratio": 0.5, "task.output_extra": 6}
UNTIED = {"model.tie": "none"}  # a random tied model mostly repeats its input


def both(**options):
    stacks = ("encoder", "decoder")
    return {f"model.{stack}.{name}": value for stack in stacks for name, value in options.items()}


def one_line(texts):
    return [" ".join(text.splitlines()) for text in texts]


def keep_to_text(run):
    """Rule out the tokens that are single bytes, of which a random model makes invalid UTF-8."""
    run.model.heads["tokens"].bias.data[4:260] = -30
    return run


def heads(**options):
    attention = {"type": "multi_head", **options}
    return both(self_attention=attention) | {"model.decoder.attention": attention}


TRANSLATORS = {
    "tied": {"model.tie": "auto"},
    "post": both(norm="post", activation="gelu", input_norm=True, position="learned"),
    "rms": both(norm_type="rms", norm_eps=0.1, gated=True, activation="silu", bias=False),
    "relative": both(position={"type": "relative", "buckets": 8, "max_distance": 12}),
    "rotary": both(position={"type": "rotary", "base": 50}, activation="gelu_tanh"),
    "alibi": {"model.decoder.position": "alibi", "model.encoder.position": "index"}
    | heads(heads=3, head_dim=6),
    "one head": heads(heads=1, scale=False, bias=False) | both(position="none"),
    "widths": {"model.embedding.dim": 12, "model.encoder.dim": 24, "model.tie": "all"}
    | {"model.decoder.attention.head_dim": 5},
    "unlike": {"model.embedding": {"type": "segmented", "scale": False}}
    | {"model.encoder.norm": "post", "model.encoder.self_attention.heads": 2}
    | {"model.decoder.position": {"type": "sinusoidal", "base": 100, "interleaved": False}},
    "short tables": both(position={"type": "learned", "length": 8}),
}


@pytest.mark.parametrize("name", TRANSLATORS)
def test_translators(name, untrained, manual, lines, tmp_path):
    run = keep_to_text(untrained("translate", SHORT | UNTIED | TRANSLATORS[name]))
    run.export("ctranslate2", tmp_path / "out")
    assert manual.translate(tmp_path / "out", lines) == run.predict(lines)
    assert any(run.predict(lines))


@pytest.mark.parametrize("position", ["sinusoidal", "learned", "relative", "rotary", "alibi"])
def test_language_models(position, untrained, manual, lines, tmp_path):
    task = {"task.context": "running" if position == "learned" else "sentence"}
    task |= {"task.new_tokens": 12, "task.begin_prompts": position != "rotary"}
    run = untrained("language_model", UNTIED | task | {"model.decoder.position": position})
    keep_to_text(run).export("ctranslate2", tmp_path / "out")
    assert manual.continue_texts(tmp_path / "out", lines, 12) == run.predict(lines) != lines


@pytest.mark.parametrize("settings", [{}, FLAN], ids=["t5", "flan"])
def test_imported_t5(settings, saved, manual, tmp_path):  # noqa: F811
    run = plait.load(f"hf:{saved('T5ForConditionalGeneration', **settings)}", SHORT)
    run.export("ctranslate2", tmp_path / "out")
    assert manual.translate(tmp_path / "out", TEXTS) == run.predict(TEXTS)


def test_imported_gpt2(saved, manual, tmp_path):  # noqa: F811
    run = plait.load(f"hf:{saved('GPT2LMHeadModel')}", {"task.new_tokens": 8})
    run.export("ctranslate2", tmp_path / "out")
    assert one_line(manual.continue_texts(tmp_path / "out", TEXTS, 8)) == run.predict(TEXTS)


def test_imported_marian(saved, tmp_path):  # noqa: F811
    caps = {"task.output_ratio": 0, "task.output_extra": 8}
    run, out = plait.load(f"hf:{saved('MarianMTModel')}", caps), tmp_path / "out"
    run.export("ctranslate2", out)
    source, target = (
        sentencepiece.SentencePieceProcessor(str(out / f"{side}_tokenizer.spm"))
        for side in ("source", "target")
    )
    results = ctranslate2.Translator(str(out)).translate_batch(
        source.encode(TEXTS, out_type=str),
        beam_size=1,
        max_decoding_length=8,
        suppress_sequences=json.loads((out / "plait.json").read_bytes())["suppress_sequences"],
    )
    assert [target.decode(each.hypotheses[0]) for each in results] == run.predict(TEXTS)


def test_a_trained_run_of_words_from_the_command_line(trained, cli, tmp_path):
    out = tmp_path / "new" / "模型 [1]"
    result = cli("export", trained.folder, "--to", "ctranslate2", "--out", out)
    assert result.exit_code == 0
    texts = [row["source"] for row in trained.rows("test")]
    results = ctranslate2.Translator(str(out)).translate_batch(
        [text.split() for text in texts], beam_size=1
    )
    ours = plait.load(trained.folder, {"search": "greedy"}).predict(texts)
    assert [" ".join(each.hypotheses[0]) for each in results] == ours
    assert json.loads((out / "plait.json").read_bytes())["tokenizer"]["split"] == "punctuation"


def test_two_tokenizers_of_different_kinds(untrained, lines, tmp_path):
    from tokenizers import Tokenizer

    caps = {"task.output_ratio": 0, "task.output_extra": 9}
    run = untrained(
        "translate", UNTIED | caps | {"tokenizer": "wordpiece", "target_tokenizer": "char"}
    )
    run.export("ctranslate2", out := tmp_path / "out")
    encoded = Tokenizer.from_file(str(out / "source_tokenizer.json")).encode_batch(lines)
    results = ctranslate2.Translator(str(out)).translate_batch(
        [each.tokens for each in encoded],
        beam_size=1,
        min_decoding_length=0,
        max_decoding_length=9,
        suppress_sequences=json.loads((out / "plait.json").read_bytes())["suppress_sequences"],
    )
    written = ["".join(each.hypotheses[0]).replace("▁", " ") for each in results]
    assert written == run.predict(lines)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"model.decoder": "gru"}, "model.decoder is gru, not transformer"),
        ({"model.embedding": "one_hot", **UNTIED}, "model.embedding is one_hot"),
        ({"model.encoder.norm": "none"}, "model.encoder.norm is none, not pre or post"),
        ({"model.decoder.residual": False}, "model.decoder.residual is false, not true"),
        ({"model.decoder.attention": "additive"}, "model.decoder.attention is additive"),
        ({"model.encoder.position": "normalized"}, "model.encoder.position is normalized"),
        ({"model.encoder.position": "alibi"}, "model.encoder.position is alibi"),
        ({"model.encoder.norm_eps": 0.1}, "norm_eps differ"),
        ({"model.decoder.attention.heads": 2}, "heads differ"),
        ({"tokenizer.backward": True}, "tokenizer.backward"),
    ],
)
def test_unsupported_parts_are_refused_by_name(overrides, named, untrained, tmp_path):
    with pytest.raises(PlaitError, match=named):
        untrained("translate", overrides).export("ctranslate2", tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_other_tasks_are_refused(untrained, tmp_path):
    with pytest.raises(PlaitError, match="the task classify cannot be exported to CTranslate2"):
        untrained("classify").export("ctranslate2", tmp_path / "out")


def test_verification_rejects_a_modified_model(untrained, tmp_path, monkeypatch):
    run = untrained("translate")
    head = type(run.model.heads["tokens"])
    forward = head.forward
    monkeypatch.setattr(head, "forward", lambda self, states: 1.01 * forward(self, states))
    with pytest.raises(PlaitError, match="does not compute what this model does"):
        run.export("ctranslate2", tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_precision_does_not_change_the_export(untrained, tmp_path):
    for precision in ("float32", "bf16"):
        untrained("translate", {"precision": precision}).export("ctranslate2", tmp_path / precision)
    assert len({file.read_bytes() for file in tmp_path.glob("*/model.bin")}) == 1


def test_a_missing_library_names_the_extra(untrained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(PlaitError, match=r"pip install 'plait-nlp\[ctranslate2\]'"):
        untrained("translate").export("ctranslate2", tmp_path / "out")


def test_only_an_empty_folder_is_replaced(untrained, tmp_path, monkeypatch):
    run, empty, here = untrained("translate"), tmp_path / "empty", tmp_path / "here"
    empty.mkdir(), here.mkdir(), monkeypatch.chdir(here)
    (tmp_path / "link").symlink_to(empty)
    (mine := tmp_path / ".mine").write_text("kept")
    for taken in (tmp_path, mine, ".", tmp_path / "link"):
        with pytest.raises(PlaitError, match="exists already"):
            run.export("ctranslate2", taken)
    run.export("ctranslate2", empty)
    assert ctranslate2.contains_model(str(empty))
    assert {each.name for each in tmp_path.iterdir()} == {"empty", "here", "link", ".mine"}
    assert mine.read_text() == "kept"


@pytest.mark.parametrize("architecture", ["GPT2LMHeadModel", "T5ForConditionalGeneration"])
def test_extra_stop_tokens_are_exported(architecture, saved, manual, tmp_path):  # noqa: F811
    translates = architecture.startswith("T5")
    folder = saved(architecture, **(FLAN if translates else {"tie_word_embeddings": False}))
    limits = SHORT if translates else {"task.new_tokens": 8}
    plain = plait.load(f"hf:{folder}", limits)
    vocabulary = plain.model.vocabularies["target"]
    stop = [vocabulary.eos, *range(5, vocabulary.size, 2)]
    file = folder / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"eos_token_id": stop}))
    run = plait.load(f"hf:{folder}", limits)
    run.export("ctranslate2", out := tmp_path / "out")
    outputs = manual.translate(out, TEXTS) if translates else manual.continue_texts(out, TEXTS, 8)
    assert one_line(outputs) == run.predict(TEXTS) != plain.predict(TEXTS)


def test_clean_up_spaces_is_exported(untrained, manual, lines, tmp_path):
    run = untrained("translate", SHORT | {"tokenizer": "wordpiece", "task.clean_up_spaces": True})
    [[comma]] = run.tokenizers["target"].encode([","])
    run.model.heads["tokens"].bias.data[comma] = 100
    run.export("ctranslate2", tmp_path / "out")
    outputs = manual.translate(tmp_path / "out", lines)
    assert outputs == run.predict(lines) and outputs[0].startswith(",,,")


def test_a_file_tokenizer_exports_the_splitting_rules_of_the_one_it_loaded(untrained, tmp_path):
    words = {"type": "word", "split": "letters", "lowercase": True}
    untrained("translate", {"tokenizer": words}).tokenizers["source"].save(tmp_path)
    run = untrained("translate", {"tokenizer": {"type": "file", "path": tmp_path}})
    run.export("ctranslate2", out := tmp_path / "out")
    exported = json.loads((out / "plait.json").read_bytes())["tokenizer"]
    assert words.items() <= exported.items() and "word" in exported


@pytest.mark.parametrize("limit", [None, 3000])
def test_max_input_length_covers_every_source_that_plait_accepts(limit, untrained, tmp_path):
    untrained("translate", {"task.max_input_length": limit}).export("ctranslate2", tmp_path / "out")
    settings = json.loads((tmp_path / "out/plait.json").read_bytes())
    assert settings["max_input_length"] == (limit or 2048) + 1  # CTranslate2 counts the end token.
