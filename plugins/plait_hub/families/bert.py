"""BERT (Devlin et al. 2019)."""

from typing import Any

from plait import PlaitError, Run
from plait_hub import tokenizer_config
from plait_hub.checkpoint import Checkpoint, Config
from plait_hub.converter import Head
from plait_hub.encoders import GELU, POST_NORM, TOP_LAYER, EncoderConverter, first_token
from plait_hub.fields import names
from plait_hub.links import FirstRowOnly, Link, attention, within
from plait_hub.settings import Number, activation, only

POSITIONS = Link("encoder.position.vectors", "embeddings.position_embeddings")
SEGMENTS = Link("embedding.segments", "embeddings.token_type_embeddings")
POOLER = Link("heads.pooling.dense", "bert.pooler.dense")
PAIRS = [POOLER, Link("heads.pairs", "cls.seq_relationship")]
LABELS = Link("heads.labels", "classifier")
TAGS = Link("heads.tags", "classifier")
SPAN = Link("heads.span", "qa_outputs")


class Bert(EncoderConverter, name="bert"):
    """BERT in any language, and MiniLM: a post-norm encoder with segments (Devlin et al. 2019)."""

    always = POST_NORM | {"embedding.type": "segmented"}
    settings = {
        "hidden_size": Number(768, "dim"),
        "type_vocab_size": Number(2, "embedding.segments"),
        "max_position_embeddings": Number(512, "encoder.position.length"),
        "num_hidden_layers": Number(12, "encoder.layers"),
        "num_attention_heads": Number(12, "encoder.self_attention.heads"),
        "intermediate_size": Number(3072, "encoder.feed_forward"),
        "hidden_act": activation("gelu", "encoder.activation"),
        "layer_norm_eps": Number(1e-12, "encoder.norm_eps"),
        "hidden_dropout_prob": Number(0.1, "encoder.dropout"),
        "attention_probs_dropout_prob": Number(0.1, "encoder.self_attention.dropout"),
        "position_embedding_type": only("absolute"),
        "is_decoder": only(False),
        "tie_word_embeddings": only(True),
    }
    known_fields = names(
        """is_encoder_decoder embedding_size directionality pooler_type pooler_fc_size
        pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head"""
    )
    prefix = "bert."
    body = [
        Link("embedding.vectors", "embeddings.word_embeddings"),
        SEGMENTS,
        POSITIONS,
        Link("encoder.input_norm", "embeddings.LayerNorm"),
        *within(
            "encoder.layers.#.",
            "encoder.layer.#.",
            *attention(
                "self_attention", "attention.", "self.query self.key self.value output.dense"
            ),
            Link("self_attention.norm", "attention.output.LayerNorm"),
            Link("feed_forward.body.expand", "intermediate.dense"),
            Link("feed_forward.body.contract", "output.dense"),
            Link("feed_forward.norm", "output.LayerNorm"),
        ),
    ]
    heads = {
        "embed": Head(["BertModel"], options=TOP_LAYER),
        "fill": Head(
            ["BertForMaskedLM", "BertForPreTraining"],
            within(
                "heads.",
                "cls.predictions.",
                Link("transform.dense", "transform.dense"),
                Link("transform.norm", "transform.LayerNorm"),
                Link("tokens.bias", "bias"),
                Link("tokens.bias", "decoder.bias"),
            )
            + PAIRS,
            needs=GELU,
        ),
        "classify": Head(
            ["BertForSequenceClassification"],
            [POOLER, LABELS],
            first_token("tanh"),
        ),
        "tag": Head(["BertForTokenClassification"], [TAGS]),
        "answer": Head(["BertForQuestionAnswering"], [SPAN]),
    }
    tokenizer_model = "WordPiece"

    def read_config(self, checkpoint: Checkpoint) -> Config:
        config = super().read_config(checkpoint)
        named = config.get("architectures") or [""]
        reads_pairs = named[0].endswith(("ForSequenceClassification", "ForQuestionAnswering"))
        if reads_pairs and not tokenizer_config.gives_token_types(checkpoint):
            config["first_segment_only"] = True
        return config

    def links(self, task: str, config: Config) -> list[Link]:
        links = super().links(task, config)
        if config.get("first_segment_only"):
            return [FirstRowOnly(x.ours, x.theirs) if x.ours == SEGMENTS.ours else x for x in links]
        return links

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        sections = super().task(checkpoint)
        has_both = "BertForPreTraining" in (checkpoint.config.get("architectures") or ())
        if has_both and sections["task"]["type"] == "fill":
            sections["objectives"] = ["mlm", "nsp"]
        return sections

    def architecture(self, run: Run) -> str:
        if (nsp := run.model.terms.get("nsp")) is None:
            return super().architecture(run)
        if nsp.options.dump()["pooling"] != {"type": "first", "dense": "tanh"}:
            raise PlaitError("BERT pools a pair in one way. Train nsp with its default `pooling`.")
        return "BertForPreTraining"
