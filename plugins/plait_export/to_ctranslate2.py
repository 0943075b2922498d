"""What CTranslate2 can express, option by option. Anything not listed here is refused."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait import Model, PlaitError
from plait.interfaces import Decoder, Encoder, Exporter, Options, RunContext, Vocabulary, collate
from plait_export.common import NOTES, Portable, on_cpu, refuse_run, require, write_files

ANY = None
ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "silu": "SWISH"}
ADDED_POSITIONS = ("none", "sinusoidal", "learned", "index")
"""Those that add a vector that depends on the position alone, and so fit in a table."""


def _any(*names: str) -> dict[str, tuple[object, ...] | None]:
    return dict.fromkeys(names, ANY)


EXPRESSIBLE = {
    "embedding": {
        "lookup": _any("dim", "scale", "token_dropout"),
        "segmented": _any("dim", "scale", "token_dropout", "segments"),
    },
    "stack": {
        "transformer": {
            **_any("dim", "layers", "dropout", "feed_forward", "gated", "bias"),
            **_any("norm_eps", "input_norm", "position", "self_attention", "attention"),
            "activation": tuple(ACTIVATIONS),
            "norm": ("pre", "post"),
            "norm_type": ("layer", "rms"),
            "residual": (True,),
        }
    },
    "attention": {"multi_head": _any("heads", "head_dim", "bias", "scale", "dropout")},
    "position": {
        "none": {},
        "index": {},
        "sinusoidal": _any("base", "interleaved"),
        "learned": _any("length"),
        "relative": _any("buckets", "max_distance"),
        "rotary": _any("base"),
        "alibi": {},
    },
}
"""By kind and type, the values that each option may have. Other options must be at defaults."""


def refuse_obstacles(model: Model) -> None:
    if found := list(_in_parts(model)) or list(_between_parts(model)):
        raise PlaitError(
            f"CTranslate2 cannot express this model: {'; '.join(found)}. "
            "Train one that it can, or keep to `plait predict`."
        )


def _in_parts(model: Model) -> Iterator[str]:
    if model.predictor is not None:
        yield f"model.predictor is {model.predictor.name}, and it takes only a transformer"
    for name in ("embedding", "target_embedding", "encoder", "decoder"):
        if (part := getattr(model, name)) is not None:
            yield from _in_options(part.options, f"model.{name}")


def _in_options(options: Options, place: str) -> Iterator[str]:
    assert options.part is not None
    kind, given = options.part.kind, options.dump()
    types = EXPRESSIBLE["stack" if kind in ("encoder", "decoder") else kind]
    if given["type"] not in types:
        yield f"{place} is {given['type']}, not {' or '.join(types)}"
        return
    for name, value in options:
        allowed = types[given["type"]].get(name, (type(options).model_fields[name].default,))
        if allowed is not ANY and value not in allowed:
            wanted = " or ".join(map(_spelt, allowed))
            yield f"{place}.{name} is {_spelt(given[name])}, not {wanted}"
        elif isinstance(value, Options):
            yield from _in_options(value, f"{place}.{name}")


def _between_parts(model: Model) -> Iterator[str]:
    if model.encoder is None or model.decoder is None:
        return
    encoder, decoder = model.encoder.options.dump(), model.decoder.options.dump()
    if encoder["position"]["type"] == "alibi":
        yield "model.encoder.position is alibi, which it has only in a decoder"
    if encoder["norm_eps"] != decoder["norm_eps"]:
        yield "model.encoder.norm_eps and model.decoder.norm_eps differ"
    if decoder["attention"]["heads"] != decoder["self_attention"]["heads"]:
        yield "model.decoder.attention.heads and model.decoder.self_attention.heads differ"


def _spelt(value: Any) -> str:
    return "null" if value is None else str(value).lower()


Spec = Any
"""One of the library's layer specifications, whose attributes are set to arrays."""


class StackWriter:
    """`positions` is the length of the table of positions, for a stack that has no limit."""

    def __init__(self, model: Model, stack: Encoder | Decoder, positions: int) -> None:
        self.model, self.stack = model, stack
        self.options, self.weights = stack.options.dump(), stack.state_dict()
        self.position = self.options["position"]
        self.positions = stack.limit or positions

    def specification(self) -> Spec:
        spec = self._empty()
        self._input(spec)
        for number, layer in enumerate(spec.layer):
            self._layer(layer, f"layers.{number}")
        if self.options["norm"] == "pre":
            self._norm(spec.layer_norm, "norm")
        if self.stack.causal:
            self._output(spec.projection)
        return spec

    def _empty(self) -> Spec:
        from ctranslate2 import specs

        options, kind = self.options, self.position["type"]
        shared = {
            "num_layers": options["layers"],
            "num_heads": options["self_attention"]["heads"],
            "num_heads_kv": options["self_attention"]["heads"],
            "head_dim": self._head_dim(options["self_attention"]),
            "pre_norm": options["norm"] == "pre",
            "activation": specs.Activation[ACTIVATIONS[options["activation"]]],
            "layernorm_embedding": options["input_norm"],
            "ffn_glu": options["gated"],
            "rms_norm": options["norm_type"] == "rms",
            "relative_attention_bias": kind == "relative",
        }
        if kind == "rotary":  # 0 stands for all of a head's features
            shared |= {"rotary_dim": 0, "rotary_base": self.position["base"]}
        if not self.stack.causal:
            return specs.TransformerEncoderSpec(**shared)
        reads = self.model.encoder is not None
        return specs.TransformerDecoderSpec(
            **shared, with_encoder_attention=reads, alibi=kind == "alibi"
        )

    def _input(self, spec: Spec) -> None:
        embedding = self.model.embedding_of("target" if self.stack.causal else "source")
        own = embedding.state_dict()
        # The scale stays apart, so that a tied table is still equal to the output layer's, and is
        # stored once.
        table = own["vectors.weight"]
        if "segments.weight" in own:
            table = table + own["segments.weight"][0]
        if "entry.weight" in self.weights:
            table = table @ self.weights["entry.weight"].T
        (spec.embeddings if self.stack.causal else spec.embeddings[0]).weight = _array(table)
        scaled = embedding.options.dump()["scale"]
        spec.scale_embeddings = np.float32(embedding.output_dim**0.5 if scaled else 1)
        if self.position["type"] in ADDED_POSITIONS:  # the library's own sinusoids are not ours
            zeros = torch.zeros(1, self.positions, self.stack.dim)
            marks = self.stack.position.embed(zeros, torch.arange(self.positions).unsqueeze(0))
            spec.position_encodings.encodings = _array(marks[0])
        if self.options["input_norm"]:
            self._norm(spec.layernorm_embedding, "input_norm")

    def _layer(self, spec: Spec, name: str) -> None:
        own = spec.self_attention
        fused = [["query", "key", "value"], ["output"]]
        self._attention(own, f"{name}.self_attention", self.options["self_attention"], fused)
        if self.position["type"] == "relative":
            own.relative_attention_bias = _array(self.weights["position.table.weight"])
            own.relative_attention_max_distance = np.int32(self.position["max_distance"])
        if hasattr(spec, "attention"):
            fused = [["query"], ["key", "value"], ["output"]]
            place = f"{name}.cross_attention"
            self._attention(spec.attention, place, self.options["attention"], fused)
        self._norm(spec.ffn.layer_norm, f"{name}.feed_forward.norm")
        self._linear(spec.ffn.linear_0, f"{name}.feed_forward.body.expand")
        self._linear(spec.ffn.linear_1, f"{name}.feed_forward.body.contract")
        if self.options["gated"]:
            self._linear(spec.ffn.linear_0_noact, f"{name}.feed_forward.body.gated")

    def _attention(
        self, spec: Spec, name: str, options: dict[str, Any], fused: list[list[str]]
    ) -> None:
        self._norm(spec.layer_norm, f"{name}.norm")
        for linear, projections in zip(spec.linear, fused, strict=True):
            self._linear(linear, *(f"{name}.body.attention.{each}" for each in projections))
        spec.head_dim = np.int32(head_dim := self._head_dim(options))
        spec.queries_scale = np.float32(head_dim**-0.5 if options["scale"] else 1)

    def _output(self, spec: Spec) -> None:
        own = self.model.heads["tokens"].state_dict()
        weight = own["weight"]
        spec.weight = _array(weight @ own["fit.weight"] if "fit.weight" in own else weight)
        if "bias" in own:
            spec.bias = _array(own["bias"])

    def _linear(self, spec: Spec, *names: str) -> None:
        """Several layers with one input become one, with their outputs side by side."""
        for key in ("weight", "bias"):
            if f"{names[0]}.{key}" in self.weights:
                setattr(spec, key, _array(torch.cat([self.weights[f"{n}.{key}"] for n in names])))

    def _norm(self, spec: Spec, name: str) -> None:
        spec.gamma = _array(self.weights[f"{name}.weight"])
        if self.options["norm_type"] == "layer":
            spec.beta = _array(self.weights[f"{name}.bias"])

    def _head_dim(self, attention: dict[str, Any]) -> int:
        return int(attention["head_dim"] or self.stack.dim // attention["heads"])


def _array(tensor: Tensor) -> Any:
    return tensor.detach().float().contiguous().numpy()


POSITIONS = 2048
"""The fewest that are tabulated for a stack with no limit."""


class CTranslate2Exporter(Exporter, name="ctranslate2"):
    """A folder for CTranslate2: a Transformer that translates or continues text, in float32."""

    def write(self, run: RunContext, path: Path) -> None:
        refuse_run(run, "CTranslate2", ("translate", "language_model"))
        refuse_obstacles(model := run.model)
        require(self.name, "ctranslate2")
        portable = {each: Portable(each) for each in run.tokenizers.values()}
        sides = {side: portable[run.tokenizers[side]] for side in model.sides()}
        tokens = {side: each.tokens for side, each in sides.items()}
        if model.encoder is not None:
            tokens["source"] = _with_targets_controls(model, tokens)
        path.mkdir()
        with on_cpu(run):
            spec, notes = (_generator if model.encoder is None else _translator)(run, tokens)
            _configure(spec.config, model, tokens["target"])
            spec.validate()
            spec.optimize()  # stores equal weights once
            spec.save(str(path))
            check(path, model, tokens)

        vocabulary = model.vocabularies["target"]
        never = sorted(vocabulary.control - {vocabulary.eos})
        notes["suppress_sequences"] = [[tokens["target"][id_]] for id_ in never]
        prefixes = {f"{side}_": each for side, each in sides.items()}
        for prefix, each in (prefixes if len(portable) > 1 else {"": sides["target"]}).items():
            write_files(path, each.files(prefix))
            notes[f"{prefix}tokenizer"] = each.notes()
        write_files(path, {NOTES: {"task": run.task.name, **notes}})


def _with_targets_controls(model: Model, tokens: dict[str, list[str]]) -> list[str]:
    """The source's tokens. The library has one spelling of the end and the unknown for both."""
    source, target = model.vocabularies["source"], model.vocabularies["target"]
    renamed = list(tokens["source"])
    for own, other in [(source.eos, target.eos), (source.unk, target.unk)]:
        if own is not None and other is not None:
            renamed[own] = tokens["target"][other]
            if renamed.count(renamed[own]) > 1:
                raise PlaitError(
                    f"{renamed[own]} means one thing to `tokenizer` and another to "
                    "`target_tokenizer`, which CTranslate2 cannot express. Train with one of them."
                )
    return renamed


def _translator(run: RunContext, tokens: dict[str, list[str]]) -> tuple[Spec, dict[str, Any]]:
    from ctranslate2 import specs

    model, options = run.model, run.task.options.dump()
    assert model.encoder is not None and model.decoder is not None
    positions = max(POSITIONS, options["max_length"] + 1)
    encoder, decoder = (StackWriter(model, s, positions) for s in (model.encoder, model.decoder))
    spec = specs.TransformerSpec(encoder.specification(), decoder.specification())
    spec.register_source_vocabulary(tokens["source"])
    spec.register_target_vocabulary(tokens["target"])
    spec.config.add_source_eos = True
    spec.config.decoder_start_token = tokens["target"][model.vocabularies["target"].bos]
    return spec, {
        "max_input_length": encoder.positions,
        "max_decoding_length": decoder.positions - 1,
        "output_ratio": options["output_ratio"],
        "output_extra": options["output_extra"],
    }


def _generator(run: RunContext, tokens: dict[str, list[str]]) -> tuple[Spec, dict[str, Any]]:
    from ctranslate2 import specs

    assert run.model.decoder is not None
    reader: Any = run.task.scorer(run)
    window, start = reader.reading.length, tokens["target"][reader.reading.start]
    decoder = StackWriter(run.model, run.model.decoder, max(POSITIONS, window))
    spec = specs.TransformerDecoderModelSpec(decoder.specification())
    spec.register_vocabulary(tokens["target"])
    begun = run.task.options.dump()["begin_prompts"]
    return spec, {"start_tokens": [start] * begun, "window": window}


def _configure(config: Any, model: Model, tokens: list[str]) -> None:
    assert model.decoder is not None
    vocabulary = model.vocabularies["target"]
    config.bos_token, config.eos_token = tokens[vocabulary.bos], tokens[vocabulary.eos]
    # The library would give an unknown token that is not in the vocabulary an id past the table.
    config.unk_token = tokens[vocabulary.eos if vocabulary.unk is None else vocabulary.unk]
    config.layer_norm_epsilon = model.decoder.options.dump()["norm_eps"]


LENGTHS = (1, 7, 40)
TOLERANCE = 2e-3


def check(folder: Path, model: Model, tokens: dict[str, list[str]]) -> None:
    """Score a batch of random texts both ways. `tokens` are each side's, by id."""
    import ctranslate2

    assert model.decoder is not None
    chance, vocabulary = random.Random(0), model.vocabularies["target"]
    targets = _texts(vocabulary, model.decoder.limit, chance)
    columns = {"target": [[vocabulary.bos, *each, vocabulary.eos] for each in targets]}

    def spelt(side: str, texts: list[list[int]]) -> list[list[str]]:
        return [[tokens[side][id_] for id_ in each] for each in texts]

    if model.encoder is None:
        generator = ctranslate2.Generator(str(folder), intra_threads=1)
        results = generator.score_batch(spelt("target", columns["target"]))
    else:
        sources = _texts(model.vocabularies["source"], model.encoder.limit, chance)[::-1]
        columns["source"] = [[*each, model.vocabularies["source"].eos] for each in sources]
        translator = ctranslate2.Translator(str(folder), intra_threads=1)
        results = translator.score_batch(spelt("source", sources), spelt("target", targets))
    theirs = torch.tensor([each for result in results for each in result.log_probs])
    ours = _log_probabilities(model, columns)
    if not torch.allclose(theirs, ours, rtol=TOLERANCE / 10, atol=TOLERANCE):
        raise PlaitError(
            f"CTranslate2 {ctranslate2.__version__} does not compute what this model does: a "
            f"token's log-probability is off by {float((theirs - ours).abs().max()):.2g}. Nothing "
            "was written. A part that was changed by hand or by a plugin is the likely cause."
        )


def _texts(vocabulary: Vocabulary, limit: int | None, chance: random.Random) -> list[list[int]]:
    ids = sorted(set(range(vocabulary.size)) - vocabulary.control)
    return [chance.choices(ids, k=min(n, limit - 1) if limit else n) for n in LENGTHS]


def _log_probabilities(model: Model, columns: dict[str, list[list[int]]]) -> Tensor:
    """Of each target's tokens after the first, end to end."""
    assert model.decoder is not None
    batch = collate(columns)
    ids, real = batch["target"], batch["target.mask"][:, 1:]
    state = model.decoder.start(model.encode(batch), continues=False)
    states = model.decode({"target": ids[:, :-1], "target.mask": real}, state).states
    logits: Tensor = model.heads["tokens"](states[real])
    return logits.log_softmax(-1).gather(1, ids[:, 1:][real].unsqueeze(1)).squeeze(1)
