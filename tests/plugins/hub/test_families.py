"""MPNet, ModernBERT and BART against transformers, on tiny random checkpoints."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from transformers import AutoConfig, AutoTokenizer

import plait
from peer import assert_same_model, open_peer
from plait import PlaitError
from plait.interfaces import collate
from plugins.hub.test_fields import GENERATION, generated, update
from plugins.hub.test_tiny import (
    BERT,
    HEADS,
    LETTERS,
    MARIAN,
    ROBERTA,
    TEXTS,
    disturb,
    edit,
    on_texts,
    write_tokenizer,
)

BART, MASKED = "BartForConditionalGeneration", "ModernBertForMaskedLM"
LONG = [*TEXTS, "the dog chases a cat " * 4]
IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
SIZES = {
    "mpnet": BERT | {"max_position_embeddings": 200},
    "modernbert": BERT
    | {"num_hidden_layers": 4, "local_attention": 6, "cls_token_id": 0, "sep_token_id": 2},
    "bart": MARIAN | {"d_model": 16, "max_position_embeddings": 100},
}
GLOBAL, LOCAL = "full_attention", "sliding_attention"
ODD = {
    **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
    "decoder_bias": False,
    "tie_word_embeddings": False,
    "hidden_activation": "silu",
    "classifier_activation": "relu",
    "classifier_pooling": "mean",
    "norm_eps": 0.1,
    "local_attention": 5,
    "layer_types": [LOCAL, LOCAL, GLOBAL, GLOBAL],
    "global_rope_theta": 50.0,
    "local_rope_theta": 7.0,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 20}
ODD_BART = {"scale_embedding": True, "activation_function": "relu", "decoder_layers": 1}
ODD_BART |= {"decoder_attention_heads": 4, "encoder_ffn_dim": 10}


@pytest.fixture
def saved(tmp_path):
    def save(architecture, **settings):
        kind, folder = getattr(transformers, architecture), tmp_path / "checkpoint"
        family = kind.config_class.model_type
        folder.mkdir()
        if family == "mpnet":
            tokens = [*ROBERTA, "[UNK]", "dog", *LETTERS, *(f"##{each}" for each in LETTERS)]
            (folder / "vocab.txt").write_text("\n".join(tokens), "utf-8")
        size = len(tokens) if family == "mpnet" else write_tokenizer("roberta", folder)
        if family == "modernbert":
            transformers.RobertaTokenizer.from_pretrained(folder).save_pretrained(folder)
        torch.manual_seed(0)
        own = SIZES[family] | IDS | {"vocab_size": size}
        model = kind(AutoConfig.for_model(family, **own | settings))
        for name, tensor in model.state_dict().items():
            tensor.normal_(float("norm" in name.lower()), 0.4)
        model.save_pretrained(folder)
        return folder

    return save


def without(folder, *keys):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({k: config[k] for k in config.keys() - keys}))


@torch.no_grad()
def assert_same_log_probabilities(run, folder):
    """Within 1e-4, in one pass and step by step, on a padded batch."""
    peer, tokenizer = open_peer(folder)
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    target = torch.randint(5, 200, (len(TEXTS), 6), generator=torch.Generator().manual_seed(0))
    theirs = peer(**inputs, decoder_input_ids=target).logits.log_softmax(-1)
    ours = run.model.logits(inputs["input_ids"], inputs["attention_mask"], target)
    torch.testing.assert_close(ours.log_softmax(-1), theirs, atol=1e-4, rtol=0)
    scorer = run.model.scorer()
    state = scorer.start(collate({"source": tokenizer(TEXTS)["input_ids"]}))
    steps = [scorer.step(each, torch.ones_like(each).bool(), state) for each in target.split(1, 1)]
    torch.testing.assert_close(torch.stack(steps, 1), theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        *((name + head, {}) for name in ("MPNet", "ModernBert") for head in HEADS),
        *((f"ModernBert{head}", ODD) for head in list(HEADS)[1:]),
        ("MPNetForMaskedLM", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("ModernBertModel", {"global_attn_every_n_layers": 1}),
        ("ModernBertModel", {"layer_types": [LOCAL] * 4}),
        ("ModernBertModel", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
        ("ModernBertModel", {"rope_parameters": {GLOBAL: YARN, LOCAL: {"rope_type": "default"}}}),
        (BART, {}),
        (BART, ODD_BART),
        ("BartForSequenceClassification", {}),
        ("BartForSequenceClassification", ODD_BART | {"id2label": {0: "no", 1: "yes"}}),
        ("BartForQuestionAnswering", {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "-".join(list(each)[:1]),
)
def test_outputs_match_transformers_after_import_and_export(
    saved, architecture, settings, tmp_path, caplog
):
    folder, out = saved(architecture, **settings), tmp_path / "out"
    run = plait.load(f"hf:{folder}")
    assert_same_model(run, folder, LONG)
    if architecture == BART:
        assert_same_log_probabilities(run, folder)
    disturb(run)
    run.export("hf", out)
    assert AutoConfig.from_pretrained(out).architectures == [architecture]
    for each in run, plait.load(out):
        assert_same_model(each, out, LONG)
        if architecture == BART:
            assert_same_log_probabilities(each, out)
    assert "does not know" not in caplog.text


@pytest.mark.parametrize(
    "fields",
    [
        {"global_attn_every_n_layers": 2, "global_rope_theta": 30.0, "local_rope_theta": 4.0},
        {"sliding_window": 2},
    ],
)
def test_modernbert_config_in_the_spelling_of_transformers_4(saved, fields):
    without(folder := saved(MASKED), "layer_types", "rope_parameters")
    edit(folder, **fields)
    assert_same_model(plait.load(folder), folder, LONG)


@pytest.mark.parametrize(
    ("architecture", "fields"),
    [
        (MASKED, {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}),
        (MASKED, {"rope_parameters": {LOCAL: {"rope_type": "longrope"}}}),
        (MASKED, {"layer_types": [GLOBAL, "chunked_attention", LOCAL, LOCAL]}),
        (MASKED, {"classifier_activation": "mish"}),
        (MASKED, {"classifier_pooling": "max"}),
        (MASKED, {"global_attn_every_n_layers": 0}),
        (MASKED, {"is_causal": True}),
        ("MPNetModel", {"relative_attention_num_buckets": 64}),
        (BART, {"normalize_before": True}),
        (BART, {"tie_word_embeddings": False}),
    ],
    ids=str,
)
def test_an_unsupported_field_is_refused_by_name(saved, architecture, fields):
    edit(folder := saved(architecture), **fields)
    with pytest.raises(PlaitError, match=f"`{next(iter(fields))}"):
        plait.load(folder)


@pytest.mark.parametrize("architecture", ["MPNetModel", "ModernBertModel"])
def test_sentence_transformers_opens_an_exported_embedder(saved, architecture, tmp_path):
    run = plait.load(saved(architecture), {"task.pooling": "mean", "task.max_length": 12})
    run.export("hf", out := tmp_path / "out")
    theirs = SentenceTransformer(str(out), device="cpu").encode(LONG)
    for each in run, plait.load(out):
        ours = [record["vector"] for record in each.predict(LONG, details=True)]
        torch.testing.assert_close(torch.tensor(ours), torch.tensor(theirs), atol=1e-4, rtol=0)


def test_a_fine_tuned_modernbert_is_exported_or_told_which_head_it_needs(saved, tmp_path):
    init = {"from": f"hf:{saved(MASKED)}", "parts": ["embedding", "encoder"]}
    task = {"type": "classify", "pooling": "transformed"}
    recipe = on_texts(tmp_path, "aba", task=task, init=init, train={"steps": 2})
    plait.train(recipe, tmp_path / "run")
    (run := plait.load(tmp_path / "run")).export("hf", tmp_path / "out")
    assert_same_model(run, tmp_path / "out", LONG)
    for change, named in [
        ({"task.pooling": "last"}, "pooling.type is last, not transformed"),
        ({"task.pooling.of": "max"}, "`task.pooling.of`"),
        ({"task.pooling.norm_eps": 0.1}, "norm_eps: 1e-05"),
    ]:
        with pytest.raises(PlaitError, match=named):
            plait.build(recipe.override(change)).export("hf", tmp_path / "no")


def test_masked_lm_training_continues_with_modernberts_own_head(saved, tmp_path):
    folder = saved(MASKED)
    run = plait.build(on_texts(tmp_path, "aba", task="fill", init={"from": f"hf:{folder}"}))
    run.model.eval()
    assert_same_model(run, folder, LONG)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"forced_bos_token_id": 0},
        {"forced_bos_token_id": 40, "do_sample": True, "top_k": 1},
        {"forced_bos_token_id": 0, "repetition_penalty": 3.0},
        {"forced_bos_token_id": 0, "num_beams": 3, "repetition_penalty": 3.0},
        {"forced_bos_token_id": 0, "num_beams": 4, "length_penalty": 2.0, "early_stopping": True}
        | {"min_length": 5, "no_repeat_ngram_size": 3},
    ],
    ids=str,
)
def test_bart_generates_with_its_settings_and_forced_first_token(saved, fields, tmp_path):
    tensors = load_file((folder := saved(BART)) / "model.safetensors")
    tensors["final_logits_bias"][0, :5] = torch.tensor([3.0, 0, 5, -50, -50])  # of ROBERTA
    save_file({name: each.clone() for name, each in tensors.items()}, folder / "model.safetensors")
    update(folder / GENERATION, max_length=12, forced_eos_token_id=None, **fields)
    run = plait.load(folder)
    assert run.predict(TEXTS) == generated(folder)
    run.export("hf", out := tmp_path / "out")
    assert run.predict(TEXTS) == generated(out) == plait.load(out).predict(TEXTS)


def test_bart_in_its_oldest_layout(saved):
    """Settings in config.json, no output bias, and a mask token that has no embedding."""
    tensors = load_file((folder := saved(BART)) / "model.safetensors")
    tensors["model.decoder.embed_tokens.weight"] = tensors.pop("model.shared.weight")
    del tensors["final_logits_bias"]
    save_file({name: each.clone() for name, each in tensors.items()}, folder / "model.safetensors")
    ids = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(json.dumps(ids | {"madeupword": 4, "<mask>": len(ids)}))
    (folder / GENERATION).unlink()
    edit(folder, force_bos_token_to_be_generated=True, max_length=9)
    run = plait.load(folder)
    assert run.recipe.to_dict()["search"]["first_token"] == 0
    assert_same_log_probabilities(run, folder)
    assert run.predict(TEXTS) == generated(folder)


def test_bart_is_fine_tuned_on_the_ids_of_transformers_and_explained(saved, tmp_path):
    folder = saved(BART)
    rows = [{"source": text, "target": text[::-1]} for text in TEXTS]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"train": {"type": "jsonl", "path": str(tmp_path / "rows.jsonl")}}
    sections = {"task": "translate", "data": data, "init": {"from": f"hf:{folder}"}}
    run, tokenizer = (
        plait.build(plait.Recipe.from_dict(sections)),
        AutoTokenizer.from_pretrained(folder),
    )
    for row, example in zip(rows, run.task.examples(run, rows, training=True), strict=True):
        theirs = tokenizer(row["source"], text_target=row["target"])
        assert example == {"source": theirs["input_ids"], "target": [2, *theirs["labels"]]}
    run = plait.load(folder, {"search.first_token": 0, "task.output_extra": 200})
    with torch.no_grad():
        short, long = run.task.explain(run, ["a dog", "dog " * 100])
    assert short["input_tokens"] == ["<s>", "a", "▁", "dog", "</s>"]
    assert short["output_tokens"][0] == "<s>" and "<s>" not in short["output"]
    assert long["truncated"] and len(long["input_tokens"]) == 100
