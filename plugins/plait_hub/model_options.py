"""Writes a model's options in one canonical form, so that equal models have equal options."""

from typing import Any

from plait.interfaces import RunContext
from plait_hub.mappings import FlatOptions, flatten, format_value, options_by_layer

STACKS = ("encoder", "decoder")
INHERITED = ("activation", "gated", "bias")
"""The options that a feed-forward network takes from its stack."""
NO_EFFECT = ("dropout", "balance_weight", "initial_time_step", "chunk_size")
"""The endings of the names of options that affect only training or speed."""


def canonical(model: Any, run: RunContext) -> FlatOptions:
    """Return the options of a `model` section, with defaults filled in and unused ones left out.

    A Transformer has its first layer's options. Its `pattern` is empty if the layers are alike, and
    otherwise lists each layer's differences.
    """
    options = flatten(model.dump())
    default_dim = options["dim"]
    options["dim"] = options["embedding.dim"] = options.get("embedding.dim") or default_dim
    for name in STACKS:
        if options.get(f"{name}.type") == "transformer":
            stack = _transformer(getattr(model, name), default_dim, getattr(run.model, name))
            options = {key: each for key, each in options.items() if not key.startswith(f"{name}.")}
            options |= flatten(stack, f"{name}.")
    built = run.model
    joint = built.encoder and built.decoder and len(set(run.tokenizers.values())) == 1
    same = {"all": "auto"} if joint else {"all": "auto", "output": "auto", "inputs": "none"}
    options["tie"] = same.get(options["tie"], options["tie"])
    if "tokens" not in built.heads:
        del options["tie"], options["output_bias"]
    return options


def _transformer(stack: Any, default_dim: int, built: Any) -> FlatOptions:
    cycle = [entry.applied_to(stack) for entry in stack.pattern] or [stack]
    layers = [_layer(each, default_dim, built, number) for number, each in enumerate(cycle)]
    # The final norm, and positions that are added to the input, follow the stack's own options.
    own = flatten(stack.dump())
    in_attention = own["position.type"].startswith(("rotary", "none"))
    stack_wide = (
        ("norm_type", "norm_eps") if in_attention else ("norm_type", "norm_eps", "position")
    )
    base = {key: each for key, each in layers[0].items() if not key.startswith(stack_wide)}
    base |= {key: each for key, each in own.items() if key.startswith(stack_wide)}
    pattern = [
        {key: layer.get(key) for key in base | layer if layer.get(key) != base.get(key)}
        for layer in layers
    ]
    repeated = [pattern[number % len(pattern)] for number in range(stack.layers)]
    return base | {"pattern": repeated if any(pattern) else []}


def _layer(options: Any, default_dim: int, built: Any, number: int) -> FlatOptions:
    layer = options.dump()
    del layer["pattern"]
    dim = layer["dim"] = layer["dim"] or default_dim
    if (mixer := layer.pop("mixer")) is not None:
        layer["mixer"] = mixer = {"type": mixer} if isinstance(mixer, str) else mixer
        del layer["self_attention"]
        if mixer["type"] == "mamba2":
            for name in "heads", "head_dim":
                mixer[name] = mixer[name] or getattr(built.layers[number].mixer.body, name)
    for attention in filter(None, map(layer.get, ("self_attention", "attention"))):
        if attention["type"] == "multi_head":
            attention["head_dim"] = attention["head_dim"] or dim // attention["heads"]
            # These two stay unset at their defaults, so that they differ only if they were set.
            if attention["kv_heads"] == attention["heads"]:
                attention["kv_heads"] = None
            if attention["output_bias"] == attention["bias"]:
                attention["output_bias"] = None
            if not attention["qk_norm"]:
                del attention["norm_eps"]
    network = layer.pop("feed_forward")
    if not isinstance(network, dict):
        network = {"type": network} if isinstance(network, str) else _dense(network)
    for name in INHERITED:
        if network["type"] == "none":
            del layer[name]
        elif (own := network.pop(name, None)) is not None:
            layer[name] = own
    if network["type"] == "dense":
        layer["feed_forward"] = network.pop("hidden_dim", None) or 4 * dim
    elif network["type"] == "moe":
        network["hidden_dim"] = network["hidden_dim"] or 4 * dim
    return flatten(layer) | flatten(network, "feed_forward.")


def _dense(width: int | None) -> dict[str, Any]:
    return {"type": "dense", "hidden_dim": width}


def differences(ours: FlatOptions, theirs: FlatOptions) -> list[str]:
    """Describe each option in which two canonical models differ, the types of parts first."""

    def values(name: str, own: FlatOptions, other: FlatOptions, place: str = "") -> str:
        return f"{format_value(own.get(name))}{place}, not {format_value(other.get(name))}"

    found = {
        name: f"model.{name} is {values(name, ours, theirs)}" for name in _differing(ours, theirs)
    }
    for stack in STACKS:
        layers = zip(options_by_layer(ours, stack), options_by_layer(theirs, stack), strict=False)
        for number, (own, other) in enumerate(layers):
            for name in _differing(own, other):
                key = f"{stack}.{name}"
                if key not in found or own.get(name) != ours.get(key):
                    problem = f"{name} {values(name, own, other, f' in layer {number}')}"
                    found.setdefault(f"pattern.{key}", f"model.{stack}.pattern makes {problem}")
    return [found[name] for name in sorted(found, key=lambda name: not name.endswith(".type"))]


def _differing(ours: FlatOptions, theirs: FlatOptions) -> list[str]:
    """Return the names that differ, except for the options of a part whose type differs."""
    names = [
        name
        for name in ours | theirs
        if ours.get(name) != theirs.get(name) and not name.endswith((*NO_EFFECT, "pattern"))
    ]
    for name in sorted((each for each in names if each.endswith(".type")), key=len):
        part = name.removesuffix(".type")
        replaced = [part, part.replace("mixer", "self_attention")]
        if part.endswith("feed_forward") and "none" in (ours.get(name), theirs.get(name)):
            replaced += [part.replace("feed_forward", each) for each in INHERITED]
        names = [
            each
            for each in names
            if each == name or not any(f"{each}.".startswith(f"{one}.") for one in replaced)
        ]
    return names
