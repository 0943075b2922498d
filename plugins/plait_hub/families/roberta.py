"""RoBERTa (Liu et al. 2019) and XLM-R (Conneau et al. 2020)."""

from dataclasses import replace

from plait_hub.converter import Head
from plait_hub.encoders import TOP_LAYER, first_token
from plait_hub.families.bert import POSITIONS, SPAN, TAGS, Bert
from plait_hub.links import Link, Shifted
from plait_hub.settings import Number, only

PADDING = 1
FIRST = PADDING + 1
"""Positions are counted from just after the padding token's id."""


class Roberta(Bert, name="roberta"):
    """BERT with byte-level tokens and positions that start at 2 (Liu et al. 2019)."""

    settings = {
        **Bert.settings,
        "max_position_embeddings": Number(512, "encoder.position.length", offset=FIRST),
        "pad_token_id": only(PADDING),
    }
    prefix = "roberta."
    body = [
        Shifted(link.ours, link.theirs, FIRST) if link is POSITIONS else link for link in Bert.body
    ]
    heads = {
        "embed": Head(["RobertaModel"], options=TOP_LAYER),
        "fill": Head(
            ["RobertaForMaskedLM"],
            [
                Link("heads.transform.dense", "lm_head.dense"),
                Link("heads.transform.norm", "lm_head.layer_norm"),
                Link("heads.tokens.bias", "lm_head.bias"),
                Link("heads.tokens.bias", "lm_head.decoder.bias"),
            ],
        ),
        "classify": Head(
            ["RobertaForSequenceClassification"],
            [
                Link("heads.pooling.dense", "classifier.dense"),
                Link("heads.labels", "classifier.out_proj"),
            ],
            first_token("tanh"),
        ),
        "tag": Head(["RobertaForTokenClassification"], [TAGS]),
        "answer": Head(["RobertaForQuestionAnswering"], [SPAN]),
    }
    tokenizer_model = "BPE"


class XlmRoberta(Roberta, name="xlm-roberta"):
    """RoBERTa for a hundred languages, with unigram tokens (Conneau et al. 2020)."""

    heads = {
        task: replace(head, architectures=[f"XLM{name}" for name in head.architectures])
        for task, head in Roberta.heads.items()
    }
    tokenizer_model = "Unigram"
