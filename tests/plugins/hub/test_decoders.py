"""Llama, its relatives and Mamba-2 against transformers, on tiny random checkpoints."""

import json
import random

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import decoders, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import plait
from peer import greedy_texts, outputs
from plait import PlaitError
from plait.interfaces import collate
from plait_hub import Choice, Head, Link, Llama

TEXTS = ["The dog chases the cafe\u0301's cats.", " dogs  12 cats\n\n 3", "猫 and a dog sat"]
ATTENTION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3}
ATTENTION |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
MAMBA = {"hidden_size": 16, "num_hidden_layers": 2, "num_heads": 4, "head_dim": 8}
MAMBA |= {"state_size": 6, "n_groups": 2, "chunk_size": 8}
FULL, SLIDING = "full_attention", "sliding_attention"
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 3.0}
LLAMA3 |= {"original_max_position_embeddings": 16, "rope_theta": 50.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
WINDOWS = {"use_sliding_window": True, "sliding_window": 3}
CASES = [
    ("llama", {}),
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 6, "hidden_act": "gelu"}),
    ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True, "num_key_value_heads": 4}),
    ("mistral", {"sliding_window": 4, "rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    ("ministral", {"sliding_window": 2, "layer_types": [SLIDING, FULL, SLIDING], "head_dim": 4}),
    ("qwen2", {"tie_word_embeddings": True, "rope_parameters": YARN}),
    ("qwen2", WINDOWS | {"max_window_layers": 1, "num_key_value_heads": 1}),
    ("qwen3", {"head_dim": 8, "rms_norm_eps": 0.1, "attention_bias": True}),
    (
        "qwen3",
        WINDOWS
        | {"layer_types": [SLIDING, SLIDING, FULL], "head_dim": 10}
        | {"rope_parameters": YARN | {"attention_factor": 1.5, "truncate": False, "beta_fast": 2}},
    ),
    ("mixtral", {"num_local_experts": 3, "sliding_window": 5}),
    ("mixtral", {"num_local_experts": 2, "num_experts_per_tok": 1, "tie_word_embeddings": True}),
    ("mamba2", {}),
    ("mamba2", {"use_bias": True, "use_conv_bias": False, "conv_kernel": 2, "n_groups": 1}),
    ("mamba2", {"time_step_limit": (0.3, 0.9), "tie_word_embeddings": True, "hidden_act": "gelu"}),
]


def write_tokenizer(folder, kind="PreTrainedTokenizerFast", *, pieces=False, bos=False, **settings):
    """A byte-level BPE, or one of SentencePiece's `pieces`. Gives the number of tokens."""
    special = ["<unk>", "<s>", "</s>"]
    model = tokenizers.models.BPE(unk_token="<unk>" if pieces else None, byte_fallback=pieces)
    tokenizer, alphabet = tokenizers.Tokenizer(model), []
    if pieces:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(steps), decoders.Metaspace()
    else:
        steps = [pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(alphabet) + 50, special_tokens=special, initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator([*TEXTS, "é" * pieces, *["12", "  "] * 3], trainer)
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", "<s> $A <s> $B", [("<s>", 1)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    config |= {"tokenizer_class": kind} if kind else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | settings))
    return tokenizer.get_vocab_size()


@pytest.fixture
def saved(tmp_path):
    def save(family, settings=(), tokenizer=(), **saving):
        (folder := tmp_path / "checkpoint").mkdir()
        size = write_tokenizer(folder, **dict(tokenizer))
        own = {"vocab_size": size + 2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
        own |= (MAMBA if family == "mamba2" else ATTENTION) | json.loads(json.dumps(dict(settings)))
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **own))
        for name, tensor in model.state_dict().items():
            tensor.normal_(float("norm" in name), 0.4)
        model.save_pretrained(folder, **saving)
        return folder

    return save


def edit(folder, *removed, **settings):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in removed}
    (folder / "config.json").write_text(json.dumps(kept | settings))


def prompt_ids(run, text):
    tokenizer = run.tokenizers["target"]
    return [tokenizer.vocabulary.bos] * run.task.options.begin_prompts + tokenizer.encode([text])[0]


@torch.no_grad()
def assert_same(run, folder):
    """The same ids, and log-probabilities within 1e-4, on a padded batch and step by step."""
    peer, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    ids = AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]
    assert [prompt_ids(run, text) for text in TEXTS] == ids
    expected = [peer(torch.tensor([each])).logits[0].log_softmax(-1) for each in ids]
    at_once = outputs(run, collate({"target": ids})).log_softmax(-1)
    for ours, theirs in zip(at_once, expected, strict=True):
        torch.testing.assert_close(ours[: len(theirs)], theirs, atol=1e-4, rtol=0)
    model, state = run.model, run.model.decoder.start()
    for token, theirs in zip(ids[0], expected[0], strict=True):
        logits = model.heads["tokens"](model.decode(collate({"target": [[token]]}), state).states)
        torch.testing.assert_close(logits[0, 0].log_softmax(-1), theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("family", "settings"), CASES, ids=str)
def test_log_probabilities_match_after_import_and_export(saved, family, settings, tmp_path, capsys):
    folder = saved(family, settings, {"bos": True})
    run = plait.load(f"hf:{folder}")
    assert "Plait does not know" not in capsys.readouterr().err
    assert_same(run, folder)
    for tensor in run.model.parameters():
        tensor.data += torch.randn_like(tensor) * 0.05
    run.export("hf", out := tmp_path / "out")
    assert AutoConfig.from_pretrained(out).model_type == family
    assert_same(run, out)
    assert_same(plait.load(out), out)


@pytest.mark.parametrize("family", ["llama", "mistral", "mamba2"])
def test_greedy_text_is_identical(saved, family):
    ours, theirs = greedy_texts(saved(family, {}, {"bos": True}), TEXTS[::2], tokens=6)
    assert ours == theirs


@pytest.mark.parametrize(
    ("family", "removed", "settings"),
    [
        ("llama", [], {"rope_theta": 30, "rope_scaling": {"type": "linear", "factor": 2}}),
        ("llama", ["head_dim"], {"rope_scaling": LLAMA3, "torch_dtype": "float32"}),
        ("qwen2", ["layer_types"], WINDOWS | {"max_window_layers": 2, "rope_scaling": None}),
        ("qwen2", ["layer_types"], {"sliding_window": 2, "max_window_layers": 0}),
        ("qwen2", [], {"rope_scaling": {"type": "yarn", "factor": 2.0}, "bos_token_id": None}),
        ("mistral", [], {"sliding_window": 2, "layer_types": [FULL, SLIDING, FULL]}),
        ("mixtral", ["rms_norm_eps", "sliding_window"], {}),
    ],
    ids=str,
)
def test_older_spellings_and_defaults_of_config_fields(saved, family, removed, settings):
    edit(folder := saved(family), "rope_parameters", *removed, **settings)
    assert_same(plait.load(folder), folder)


@pytest.mark.parametrize("stacked", [False, True])
def test_mixtral_reads_both_layouts_of_experts_from_shards(saved, stacked):
    folder = saved("mixtral", max_shard_size="20KB", save_original_format=not stacked)
    shards = list(folder.glob("model-*.safetensors"))
    assert len(shards) > 1
    assert any("gate_up_proj" in name for each in shards for name in load_file(each)) == stacked
    assert_same(plait.load(folder), folder)


@pytest.mark.parametrize(
    ("family", "tokenizer"),
    [
        ("llama", {"kind": "LlamaTokenizer", "pieces": True, "bos": True}),
        ("llama", {"kind": "LlamaTokenizerFast", "pieces": True, "add_prefix_space": False}),
        (
            "llama",
            {"kind": "LlamaTokenizer", "pieces": True, "legacy": True, "add_bos_token": True},
        ),
        ("llama", {"kind": "LlamaTokenizerFast", "bos": True, "add_bos_token": False}),
        ("llama", {"kind": "GPT2Tokenizer"}),
        ("llama", {"kind": None, "pieces": True}),
        ("mistral", {"kind": "LlamaTokenizer", "pieces": True, "bos": True}),
        ("qwen2", {"kind": "LlamaTokenizerFast", "bos": True}),
        ("qwen3", {"kind": "Qwen2Tokenizer", "add_prefix_space": True}),
        ("qwen3", {"kind": None}),
        ("mamba2", {"kind": "GPTNeoXTokenizer", "bos": True}),
        ("mamba2", {"kind": None, "bos": True}),
    ],
    ids=str,
)
def test_tokenizer_classes_give_the_same_ids(saved, family, tokenizer, tmp_path):
    # Many Llama models pad with the unknown token, and some name another start token.
    folder = saved(family, {"pad_token_id": 0, "bos_token_id": 2}, tokenizer)
    run = plait.load(folder)
    run.export("hf", tmp_path / "out")
    for each in folder, tmp_path / "out":
        expected = AutoTokenizer.from_pretrained(each)(TEXTS)["input_ids"]
        assert [prompt_ids(run, text) for text in TEXTS] == expected


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.rope_type"),
        ("llama", {"rope_parameters": {"rope_type": "llama3"}}, "`factor` is null"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
        ("llama", {"hidden_size": "wide"}, "hidden_size"),
        ("mistral", {"sliding_window": "4"}, "sliding_window"),
        ("qwen3", {"layer_types": [FULL, "linear_attention", FULL]}, "layer_types"),
        ("qwen2", {"layer_types": [FULL]}, "layer_types"),
        ("qwen2", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("mixtral", {"sliding_window": 2, "layer_types": [FULL, SLIDING, FULL]}, "layer_types"),
        ("mixtral", {"hidden_act": "mish"}, "hidden_act"),
        ("mamba2", {"time_step_limit": [0]}, "time_step_limit"),
    ],
    ids=str,
)
def test_unsupported_config_fields_are_refused_by_name(saved, family, settings, named):
    edit(folder := saved(family), **settings)
    with pytest.raises(PlaitError, match=f"does not support.*{named}"):
        plait.load(folder)


LLAMA = {"type": "transformer", "layers": 2, "norm_type": "rms", "gated": True, "bias": False}
LLAMA |= {"activation": "silu", "position": {"type": "rotary", "interleaved": False}}
LLAMA |= {"self_attention": {"bias": False}}
GPT2 = {"type": "transformer", "layers": 2, "position": "learned"}
MAMBA2 = {"type": "transformer", "layers": 2, "norm_type": "rms", "position": "none"}
MAMBA2 |= {"mixer": "mamba2", "feed_forward": "none"}


def from_scratch(folder, decoder):
    (folder / "text.txt").write_text("\n".join(TEXTS), "utf-8")
    split = {"type": "text", "path": str(folder / "text.txt")}
    model = {"dim": 16, "embedding": {"scale": False}, "output_bias": False, "decoder": decoder}
    return plait.Recipe.from_dict(
        {
            "task": "language_model",
            "data": {"train": split, "valid": split},
            "tokenizer": {"type": "bpe", "vocab_size": 280},
            "model": model,
            "train": {"steps": 2},
        }
    )


@pytest.mark.parametrize(
    ("family", "decoder"),
    [
        ("llama", LLAMA | {"feed_forward": {"type": "dense", "hidden_dim": 8, "bias": True}}),
        ("llama", LLAMA | {"self_attention": {"output_bias": False}}),
        ("mistral", LLAMA | {"pattern": [{"self_attention": {"window": 3}}]}),
        ("ministral", LLAMA | {"pattern": [{}, {"self_attention": {"window": 3}}]}),
        ("qwen3", LLAMA | {"self_attention": {"qk_norm": True, "kv_heads": 1}}),
        ("mixtral", LLAMA | {"feed_forward": {"type": "moe", "experts": 3}}),
        ("mamba2", MAMBA2),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_model_trained_in_plait_is_exported(family, decoder, tmp_path):
    run = plait.train(from_scratch(tmp_path, decoder), tmp_path / "run")
    run.export("hf", out := tmp_path / "out")
    assert isinstance(AutoConfig.from_pretrained(out), transformers.CONFIG_MAPPING[family])
    assert_same(run, out)


@pytest.mark.parametrize(
    ("decoder", "named"),
    [
        (GPT2 | {"self_attention": {"window": 3}}, "gpt2, but .*window is 3, not null"),
        (GPT2 | {"self_attention": {"kv_heads": 2}}, "gpt2, but .*kv_heads is 2"),
        (GPT2 | {"feed_forward": "moe"}, "gpt2, but .*feed_forward.type is moe, not dense"),
        (GPT2 | {"mixer": "min_gru"}, "mixer.type is min_gru"),
        (
            GPT2 | {"pattern": [{}, {"activation": "gelu"}]},
            "pattern makes activation gelu in layer 1",
        ),
        (LLAMA | {"self_attention": "latent"}, "self_attention.type is latent, not multi_head"),
        (LLAMA | {"pattern": [{}, {"mixer": "mamba2"}]}, "pattern makes mixer.type mamba2"),
        (LLAMA | {"pattern": [{"norm_eps": 0.1}]}, "pattern makes norm_eps 0.1 in layer 0"),
        (LLAMA | {"pattern": [{"self_attention": {"window": n}} for n in (2, 3)]}, "window 3"),
        (LLAMA | {"position": "rotary"}, "position.interleaved is true, not false"),
        (MAMBA2 | {"feed_forward": 32}, "mamba2, but .*feed_forward.type is dense, not none"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_export_refuses_a_layer_by_name(decoder, named, tmp_path):
    with pytest.raises(PlaitError, match=named):
        plait.build(from_scratch(tmp_path, decoder)).export("hf", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_export_refuses_every_other_mixer_and_decoder_by_name(registry, tmp_path):
    others = [("mixer", MAMBA2 | {"mixer": name}, name) for name in registry.parts("mixer")]
    others += [("decoder", name, name) for name in ("lstm", "conv")]
    for kind, decoder, name in others:
        if name != "mamba2":
            with pytest.raises(PlaitError, match=f"{kind}.type is {name}, not"):
                plait.build(from_scratch(tmp_path, decoder)).export("hf", tmp_path / "out")


def test_a_converter_plugin_adds_a_family_of_decoders(saved, registry, tmp_path):
    before = plait.load(folder := saved("llama")).score(TEXTS)
    edit(folder, model_type="guanaco", architectures=["Guanaco"])

    @plait.register
    class Guanaco(Llama, name="guanaco"):
        scaling = Choice(False, {each: {"embedding.scale": each} for each in (True, False)})
        settings = Llama.settings | {"scale_embedding": scaling}
        heads = {"language_model": Head(["Guanaco"], [Link("heads.tokens", "lm_head")])}

    assert plait.load(folder).score(TEXTS) == before
    edit(folder, scale_embedding=True)
    (run := plait.load(folder)).export("hf", out := tmp_path / "out")
    assert json.loads((out / "config.json").read_text())["model_type"] == "guanaco"
    assert plait.load(out).score(TEXTS) == run.score(TEXTS) != before


def test_qwen_opens_with_only_a_vocabulary_and_merges(saved):
    folder = saved("qwen2", {}, {"kind": "Qwen2Tokenizer"})
    tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    assert_same(plait.load(folder), folder)


@pytest.mark.parametrize("family", ["llama", "ministral", "qwen2", "qwen3", "mixtral"])
def test_random_settings_match_after_import_and_export(saved, family, tmp_path):
    choose = random.Random(family).choice
    heads = choose([1, 2, 4] if family == "llama" else [1, 3, 4])
    choices = {
        "num_attention_heads": [heads],
        "num_key_value_heads": [1, heads],
        "head_dim": [2, 6, 12],
        "num_hidden_layers": [1, 2, 4],
        "hidden_act": ["relu2", "gelu_new", "swish"],
        "tie_word_embeddings": [True, False],
        "rope_parameters": [LLAMA3, YARN | {"mscale": 0.7, "mscale_all_dim": 1.2}],
        "bos_token_id": [None, 1, 2],
        "eos_token_id": [2, [2, 5]],
        "sliding_window": {"llama": [None], "ministral": [1, 3]}.get(family, [None, 1, 3]),
    }
    if family.startswith("qwen"):
        choices |= {"use_sliding_window": [True], "max_window_layers": [0, 1, 9]}
    settings = {key: choose(values) for key, values in choices.items()}
    folder = saved(family, settings, {"bos": choose([True, False])})
    assert_same(run := plait.load(folder), folder)
    run.export("hf", tmp_path / "out")
    assert_same(run, tmp_path / "out")
