"""The converter for GPT-2."""

from typing import Any

from plait.interfaces import RunContext
from plait_hub import sentence_transformers, tokenizer_config
from plait_hub.checkpoint import Checkpoint, Config, UnsupportedHead, names
from plait_hub.converter import GenerativeConverter, Head
from plait_hub.mappings import (
    Choice,
    FlatOptions,
    FusedQkv,
    Link,
    Number,
    Transposed,
    activation,
    only_value,
    within,
)


class Gpt2(GenerativeConverter, name="gpt2"):
    """A pre-norm decoder with learned positions (Radford et al. 2019)."""

    always = {
        "embedding.scale": False,
        "decoder.type": "transformer",
        "decoder.position.type": "learned",
        "output_bias": False,
    }
    settings = {
        "n_embd": Number(768, "dim"),
        "n_positions": Number(1024, "decoder.position.length"),
        "n_layer": Number(12, "decoder.layers"),
        "n_head": Number(12, "decoder.self_attention.heads"),
        "n_inner": Number(3072, "decoder.feed_forward"),
        "activation_function": activation("gelu_new", "decoder.activation"),
        "layer_norm_epsilon": Number(1e-5, "decoder.norm_eps"),
        "resid_pdrop": Number(0.1, "decoder.dropout"),
        "attn_pdrop": Number(0.1, "decoder.self_attention.dropout"),
        "scale_attn_weights": Choice(
            True, {each: {"decoder.self_attention.scale": each} for each in (True, False)}
        ),
        "tie_word_embeddings": Choice(True, {True: {"tie": "auto"}, False: {"tie": "none"}}),
        "scale_attn_by_inverse_layer_idx": only_value(False),
    }
    aliases = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }
    fixed_fields = {"is_causal": True, "is_encoder_decoder": False}
    known_fields = names(
        """n_ctx embd_pdrop reorder_and_upcast_attn is_decoder n_special predict_special_tokens
        summary_type summary_use_proj summary_activation summary_proj_to_labels
        summary_first_dropout"""
    )
    controls = {"bos": ("bos_token_id", 50256), "eos": ("eos_token_id", 50256)}
    prefix = "transformer."
    body = [
        Link("embedding.vectors", "wte"),
        Link("decoder.position.vectors", "wpe"),
        *within(
            "decoder.layers.#.",
            "h.#.",
            Link("self_attention.norm", "ln_1"),
            FusedQkv("self_attention.body.attention.query", "attn.c_attn", 0),
            FusedQkv("self_attention.body.attention.key", "attn.c_attn", 1),
            FusedQkv("self_attention.body.attention.value", "attn.c_attn", 2),
            Transposed("self_attention.body.attention.output", "attn.c_proj"),
            Link("feed_forward.norm", "ln_2"),
            Transposed("feed_forward.body.expand", "mlp.c_fc"),
            Transposed("feed_forward.body.contract", "mlp.c_proj"),
        ),
        Link("decoder.norm", "ln_f"),
    ]
    heads = {
        "language_model": Head(["GPT2LMHeadModel", "GPT2Model"], [Link("heads.tokens", "lm_head")])
    }
    constants = (".attn.bias", ".attn.masked_bias")

    def completed(self, config: Config) -> Config:
        return config | {"n_inner": config.get("n_inner") or 4 * config.get("n_embd", 768)}

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        sections, config = super().task(checkpoint), self.read_config(checkpoint)
        ids, (adds_bos, _) = self.vocabulary(config), _added_to_prompt(checkpoint)
        sections["task"] |= {
            "context": "sentence" if adds_bos and ids["bos"] != ids["eos"] else "running",
            "length": config.get("n_positions", self.settings["n_positions"].default),
            "begin_prompts": adds_bos,
        }
        return sections | {"objectives": ["next_token"]}  # This holds for any task.

    def check(self, checkpoint: Checkpoint, run: RunContext) -> None:
        super().check(checkpoint, run)
        headless = checkpoint.config.get("architectures") == ["GPT2Model"]
        if run.task.name not in self.heads:
            return
        if headless and checkpoint.find(sentence_transformers.MODULES):
            problem = (
                f"its {sentence_transformers.MODULES} makes it a sentence-transformers model, "
                "which Plait supports only for BERT and its relatives."
            )
        elif _added_to_prompt(checkpoint)[1]:
            problem = (
                "its tokenizer ends each prompt with a special token (`add_eos_token`, or the "
                "`post_processor` of tokenizer.json), which Plait does not."
            )
        elif self.cleans_up_spaces(checkpoint):
            problem = "Plait does not support `clean_up_tokenization_spaces` in a language model."
        else:
            return
        raise UnsupportedHead(checkpoint, problem)

    def vocabulary(self, config: Config) -> dict[str, Any]:
        named, pad = super().vocabulary(config), config.get("pad_token_id")
        return named | {"pad": named["eos"] if pad is None else pad}

    def config(self, run: RunContext, places: FlatOptions) -> Config:
        config = super().config(run, places)
        config["embd_pdrop"] = config["resid_pdrop"]
        # The end token also starts the next line.
        if run.task.options.dump()["context"] == "running":
            config["bos_token_id"] = config["eos_token_id"]
        return config


def _added_to_prompt(checkpoint: Checkpoint) -> tuple[bool, bool]:
    """Return whether the tokenizer puts a special token before a prompt, and one after it."""
    if not checkpoint.find_alternative("tokenizer.json"):
        config = tokenizer_config.read(checkpoint)
        return bool(config.get("add_bos_token")), bool(config.get("add_eos_token"))
    processor = tokenizer_config.post_processor(checkpoint)
    if "single" not in processor:  # It is BERT's or RoBERTa's post-processor, or there is none.
        return bool(processor), bool(processor)
    first, last = ({"Sequence", "seq"}.isdisjoint(processor["single"][place]) for place in (0, -1))
    return first, last
