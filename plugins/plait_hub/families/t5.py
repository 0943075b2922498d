"""T5 (Raffel et al. 2020)."""

from typing import Any

from plait_hub.checkpoint import Checkpoint, Config
from plait_hub.converter import Head
from plait_hub.generating import GeneratingConverter
from plait_hub.links import Link, Scaled, attention, within
from plait_hub.settings import Choice, Number, Places, both

ATTENTIONS = (*both("self_attention"), "decoder.attention")
NETWORKS = {
    "relu": ("relu", False),
    "gelu": ("gelu", False),
    "gated-gelu": ("gelu_tanh", True),
    "gated-silu": ("silu", True),
    "gated-relu": ("relu", True),
}


def _attentions(name: str) -> list[str]:
    return [f"{each}.{name}" for each in ATTENTIONS]


def _network(activation: str, gated: bool) -> Places:
    return dict.fromkeys(both("activation"), activation) | dict.fromkeys(both("gated"), gated)


def _stack(name: str, *attentions: tuple[str, str]) -> list[Link]:
    layer = []
    for number, (ours, theirs) in enumerate(attentions):
        layer += attention(ours, f"layer.{number}.{theirs}.", "q k v o")
        layer.append(Link(f"{ours}.norm", f"layer.{number}.layer_norm"))
    layer += within(
        "feed_forward.",
        f"layer.{len(attentions)}.",
        Link("body.expand", "DenseReluDense.wi"),
        Link("body.gated", "DenseReluDense.wi_1"),
        Link("body.contract", "DenseReluDense.wo"),
        Link("norm", "layer_norm"),
    )
    return within(
        f"{name}.",
        f"{name}.",
        Link("position.table", "block.0.layer.0.SelfAttention.relative_attention_bias"),
        *within("layers.#.", "block.#.", *layer),
        Link("norm", "final_layer_norm"),
    )


class T5(GeneratingConverter, name="t5"):
    """T5 and Flan-T5: RMS norms, relative positions and no biases (Raffel et al. 2020)."""

    always = {
        **dict.fromkeys(both("type"), "transformer"),
        **dict.fromkeys(both("position.type"), "relative"),
        **dict.fromkeys(both("norm_type"), "rms"),
        **dict.fromkeys([*both("bias"), *_attentions("bias"), *_attentions("scale")], False),
        "output_bias": False,
    }
    settings = {
        "d_model": Number(512, "dim"),
        "num_layers": Number(6, "encoder.layers"),
        "num_decoder_layers": Number(6, "decoder.layers"),
        "num_heads": Number(8, *_attentions("heads")),
        "d_kv": Number(64, *_attentions("head_dim")),
        "d_ff": Number(2048, *both("feed_forward")),
        "feed_forward_proj": Choice("relu", {k: _network(*each) for k, each in NETWORKS.items()}),
        "relative_attention_num_buckets": Number(32, *both("position.buckets")),
        "relative_attention_max_distance": Number(128, *both("position.max_distance")),
        "layer_norm_epsilon": Number(1e-6, *both("norm_eps")),
        "dropout_rate": Number(0.1, *both("dropout"), *_attentions("dropout")),
        # A tied T5 divides its outputs by √dim. Dividing the table instead, and multiplying the
        # inputs back, is the same model, and is what `scale` does.
        "tie_word_embeddings": Choice(
            True,
            {
                True: {"tie": "auto", "embedding.scale": True},
                False: {"tie": "inputs", "embedding.scale": False},
            },
        ),
    }
    controls = {
        "pad": ("pad_token_id", 0),
        "bos": ("decoder_start_token_id", 0),
        "eos": ("eos_token_id", 1),
    }
    body = [
        *_stack("encoder", ("self_attention", "SelfAttention")),
        *_stack(
            "decoder", ("self_attention", "SelfAttention"), ("cross_attention", "EncDecAttention")
        ),
    ]
    heads = {
        "translate": Head(
            ["T5ForConditionalGeneration", "T5WithLMHeadModel"],
            [Link("heads.tokens", "lm_head"), Link("heads.tokens", "shared")],
        )
    }
    constants = ("EncDecAttention.relative_attention_bias.weight",)

    def completed(self, config: Config) -> Config:
        # From its version 5, transformers calls every T5 tied, and keeps the fact in another key.
        tied = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
        layers = config.get("num_decoder_layers") or config.get("num_layers")
        return config | {"tie_word_embeddings": tied, "num_decoder_layers": layers}

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        sections = super().task(checkpoint)
        sections["task"]["output_extra"] = 100  # an answer can be far longer than its instruction
        return sections

    def links(self, task: str, config: Config) -> list[Link]:
        table = Scaled if config["tie_word_embeddings"] else Link
        links = [table("embedding.vectors", "shared"), *super().links(task, config)]
        if not config.get("feed_forward_proj", "").startswith("gated"):
            return links
        return [Link(x.ours, f"{x.theirs}_0") if x.theirs.endswith(".wi") else x for x in links]
