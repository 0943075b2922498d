"""What BERT and its relatives share."""

from typing import Any

from plait import PlaitError, Run
from plait_hub import sentence_transformers, tokenizer_config
from plait_hub.checkpoint import Checkpoint, Config
from plait_hub.converter import Converter
from plait_hub.errors import UnsupportedHead
from plait_hub.settings import Places

POST_NORM: Places = {
    "embedding.scale": False,
    "encoder.type": "transformer",
    "encoder.position.type": "learned",
    "encoder.input_norm": True,
    "encoder.norm": "post",
}
TOP_LAYER: Places = {"unit": "sentence", "layers": [-1]}
GELU: Places = {"encoder.activation": "gelu"}
"""BERT's head for masks uses the layers' activation, and that of `fill` always GELU."""


def first_token(activation: str) -> Places:
    """`classify` on the first token's state, through a dense layer."""
    return {"pooling.type": "first", "pooling.dense": activation}


class EncoderConverter(Converter):
    """Adds the options of a task that a checkpoint decides: its labels, or its pooling."""

    fixed_fields = {"is_causal": False}
    constants = ("position_ids", "token_type_ids")

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        task = super().task(checkpoint)["task"]
        if task["type"] in ("embed", "fill") and (own := sentence_transformers.read(checkpoint)):
            task = {"type": "embed", **own}
        if task["type"] in ("classify", "tag"):
            labels = _labels(checkpoint)
            task |= {"labels": labels} if len(labels) > 1 else {"regression": True}
        if task["type"] == "classify":
            task |= sentence_transformers.read_cross_encoder(checkpoint, "regression" in task)
        if task["type"] in ("classify", "embed", "fill") and not task.get("max_length"):
            length = tokenizer_config.max_length(checkpoint)
            positions = self.model(self.read_config(checkpoint))["encoder"]["position"]["length"]
            task["max_length"] = length if length and 2 < length < positions else None
        return {"task": task}

    def config(self, run: Run, places: Places) -> Config:
        config, options = super().config(run, places), run.task.options.dump()
        if options.get("regression"):
            config["id2label"] = {"0": "LABEL_0"}
            config["sentence_transformers"] = sentence_transformers.activation(options["sigmoid"])
            # With no `problem_type`, the pipeline of transformers applies a sigmoid to one output.
            return config if options["sigmoid"] else config | {"problem_type": "regression"}
        if labels := options.get("labels") or run.task.learned.get("labels"):
            config["id2label"] = dict(enumerate(labels))
            config["label2id"] = {label: id_ for id_, label in enumerate(labels)}
        return config

    def files(self, run: Run, config: Config) -> dict[str, Any]:
        encoder, options = run.model.encoder, run.task.options.dump()
        if options.get("subword") not in (None, "first"):
            raise PlaitError(
                f"`task.subword` is {options['subword']}, but transformers tags a word by its "
                "first token. Train without it."
            )
        if run.task.name != "embed" or encoder is None:
            return {}
        return sentence_transformers.files(options, encoder.dim, encoder.limit)


def _labels(checkpoint: Checkpoint) -> list[str]:
    config = checkpoint.config
    if config.get("problem_type") == "multi_label_classification":
        raise UnsupportedHead(
            checkpoint,
            "`problem_type` is multi_label_classification, and Plait gives a text one label.",
        )
    named = config.get("id2label") or {}
    count = len(named) or config.get("num_labels") or config.get("_num_labels") or 2
    if config.get("problem_type") == "regression" and count > 1:
        raise UnsupportedHead(
            checkpoint,
            f"`problem_type` is regression with {count} outputs, and Plait predicts only one.",
        )
    return [str(named.get(str(id_), f"LABEL_{id_}")) for id_ in range(count)]
