"""The converter for MPNet, the encoder of all-mpnet-base-v2."""

from dataclasses import replace

from plait_hub.bert import POSITION_OFFSET, POSITIONS, POST_NORM, EncoderConverter, Roberta
from plait_hub.checkpoint import names
from plait_hub.mappings import Link, Shifted, attention, only_value, within

BUCKETS = 32
"""transformers sorts distances into this many buckets, whatever config.json says."""


class MPNet(EncoderConverter, name="mpnet"):
    """RoBERTa with no segments, and with T5's relative attention bias (Song et al. 2020)."""

    always = POST_NORM | {
        "embedding.type": "lookup",
        "encoder.position.type": "learned_relative",
        "encoder.position.buckets": BUCKETS,
        "encoder.position.max_distance": 128,
    }
    settings = {
        **{
            key: setting
            for key, setting in Roberta.settings.items()
            if key not in ("type_vocab_size", "position_embedding_type", "is_decoder")
        },
        "relative_attention_num_buckets": only_value(BUCKETS),
    }
    known_fields = names("is_decoder is_encoder_decoder")
    prefix = "mpnet."
    body = [
        Link("embedding.vectors", "embeddings.word_embeddings"),
        Shifted(POSITIONS.ours, POSITIONS.theirs, POSITION_OFFSET),
        Link("encoder.position.table", "encoder.relative_attention_bias"),
        Link("encoder.input_norm", "embeddings.LayerNorm"),
        *within(
            "encoder.layers.#.",
            "encoder.layer.#.",
            *attention("self_attention", "attention.attn.", "q k v o"),
            Link("self_attention.norm", "attention.LayerNorm"),
            Link("feed_forward.body.expand", "intermediate.dense"),
            Link("feed_forward.body.contract", "output.dense"),
            Link("feed_forward.norm", "output.LayerNorm"),
        ),
    ]
    heads = {
        task: replace(head, architectures=[head.architectures[0].replace("Roberta", "MPNet")])
        for task, head in Roberta.heads.items()
    }
    tokenizer_model = "WordPiece"
