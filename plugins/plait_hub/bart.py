"""The converter for BART."""

from typing import Any

from plait.interfaces import RunContext
from plait_hub.checkpoint import Config, names
from plait_hub.converter import GenerativeConverter, Head
from plait_hub.mappings import FlatOptions, Link, Number, Shifted, in_both_stacks, only_value
from plait_hub.marian import Marian

POSITION_OFFSET = 2
"""The rows at the start of each position table that are never used."""


class Bart(GenerativeConverter, name="bart"):
    """A post-norm encoder and decoder with learned positions (Lewis et al. 2020).

    Its decoder starts with the end token, and <s> comes before each source and each target.
    """

    always = {
        **dict.fromkeys(in_both_stacks("type"), "transformer"),
        **dict.fromkeys(in_both_stacks("norm"), "post"),
        **dict.fromkeys(in_both_stacks("input_norm"), True),
        **dict.fromkeys(in_both_stacks("position.type"), "learned"),
    }
    settings = {
        **Marian.settings,
        "max_position_embeddings": Number(1024, *in_both_stacks("position.length")),
        "static_position_embeddings": only_value(False),
        "normalize_embedding": only_value(True),
    }
    aliases = Marian.aliases
    fixed_fields = {**Marian.fixed_fields, "extra_pos_embeddings": POSITION_OFFSET}
    known_fields = names(
        """is_decoder init_std activation_dropout encoder_layerdrop decoder_layerdrop
        classif_dropout add_bias_logits do_blenderbot_90_layernorm replacing_rate
        student_encoder_layers student_decoder_layers save_step"""
    )
    controls = {
        "pad": ("pad_token_id", 1),
        "bos": ("decoder_start_token_id", 2),
        "eos": ("eos_token_id", 2),
    }
    prefix = "model."
    body = [
        # A checkpoint stores the tied embedding matrix under any of these names.
        *(Link("embedding.vectors", name) for name in ("shared", *in_both_stacks("embed_tokens"))),
        *(
            Shifted(f"{stack}.position.vectors", f"{stack}.embed_positions", POSITION_OFFSET)
            for stack in ("encoder", "decoder")
        ),
        *map(Link, in_both_stacks("input_norm"), in_both_stacks("layernorm_embedding")),
        *Marian.body,
    ]
    heads = {
        "translate": Head(
            ["BartForConditionalGeneration", "BartModel"], Marian.heads["translate"].links
        )
    }
    zero_if_absent = Marian.zero_if_absent
    tokenizer_model = "BPE"

    def vocabulary(self, config: Config) -> dict[str, Any]:
        return super().vocabulary(config) | {"prefix": config.get("bos_token_id", 0)}

    def config(self, run: RunContext, places: FlatOptions) -> Config:
        prefix = run.model.vocabularies["target"].prefix
        return super().config(run, places) | {"bos_token_id": prefix, "forced_eos_token_id": None}

    def length_limit(self, run: RunContext) -> Config:
        assert run.model.decoder is not None and run.model.decoder.limit
        limit = super().length_limit(run)["max_new_tokens"]
        return {"max_new_tokens": min(limit, run.model.decoder.limit - 1)}
