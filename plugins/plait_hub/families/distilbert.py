"""DistilBERT (Sanh et al. 2019)."""

from plait_hub.converter import Head
from plait_hub.encoders import GELU, POST_NORM, TOP_LAYER, EncoderConverter, first_token
from plait_hub.families.bert import LABELS, POSITIONS, SPAN, TAGS
from plait_hub.fields import names
from plait_hub.links import Link, attention, within
from plait_hub.settings import Number, activation, only


class DistilBert(EncoderConverter, name="distilbert"):
    """BERT with no segments (Sanh et al. 2019)."""

    always = POST_NORM | {"embedding.type": "lookup", "encoder.norm_eps": 1e-12}
    # Even with `sinusoidal_pos_embds`, the positions are a stored table.
    settings = {
        "dim": Number(768, "dim"),
        "max_position_embeddings": Number(512, "encoder.position.length"),
        "n_layers": Number(6, "encoder.layers"),
        "n_heads": Number(12, "encoder.self_attention.heads"),
        "hidden_dim": Number(3072, "encoder.feed_forward"),
        "activation": activation("gelu", "encoder.activation"),
        "dropout": Number(0.1, "encoder.dropout"),
        "attention_dropout": Number(0.1, "encoder.self_attention.dropout"),
        "tie_word_embeddings": only(True),
    }
    aliases = {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    }
    known_fields = names(
        """sinusoidal_pos_embds qa_dropout seq_classif_dropout tie_weights_ is_decoder
        is_encoder_decoder hidden_act"""
    )
    prefix = "distilbert."
    body = [
        Link("embedding.vectors", "embeddings.word_embeddings"),
        POSITIONS,
        Link("encoder.input_norm", "embeddings.LayerNorm"),
        *within(
            "encoder.layers.#.",
            "transformer.layer.#.",
            *attention("self_attention", "attention.", "q_lin k_lin v_lin out_lin"),
            Link("self_attention.norm", "sa_layer_norm"),
            Link("feed_forward.body.expand", "ffn.lin1"),
            Link("feed_forward.body.contract", "ffn.lin2"),
            Link("feed_forward.norm", "output_layer_norm"),
        ),
    ]
    heads = {
        "embed": Head(["DistilBertModel"], options=TOP_LAYER),
        "fill": Head(
            ["DistilBertForMaskedLM"],
            [
                Link("heads.transform.dense", "vocab_transform"),
                Link("heads.transform.norm", "vocab_layer_norm"),
                Link("heads.tokens", "vocab_projector"),
            ],
            needs=GELU,
        ),
        "classify": Head(
            ["DistilBertForSequenceClassification"],
            [Link("heads.pooling.dense", "pre_classifier"), LABELS],
            first_token("relu"),
        ),
        "tag": Head(["DistilBertForTokenClassification"], [TAGS]),
        "answer": Head(["DistilBertForQuestionAnswering"], [SPAN]),
    }
    tokenizer_model = "WordPiece"
