"""Converts between a config.json's rotary settings and the options of Plait's rotary positions."""

from typing import Any

from plait_hub.checkpoint import Config, unsupported
from plait_hub.mappings import FlatOptions

FIELDS = frozenset(
    [
        "rope_parameters",
        "rope_scaling",
        "rope_theta",
        "partial_rotary_factor",
        "original_max_position_embeddings",
    ]
)
"""The keys of config.json that are read here."""
ORIGINAL_LENGTH = "original_max_position_embeddings"
REQUIRED = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", ORIGINAL_LENGTH, "low_freq_factor", "high_freq_factor"),
    "yarn": ("factor", ORIGINAL_LENGTH),
}
"""The parameters of each `rope_type`, besides `rope_theta`."""
OPTIONAL = {"yarn": ("beta_fast", "beta_slow", "attention_factor", "mscale", "mscale_all_dim")}
RENAMED = {"rope_theta": "base", ORIGINAL_LENGTH: "original_length"}


def parameters(config: Config, theta: float, length: Any) -> Config:
    """Return `rope_parameters` from either spelling. `theta` and `length` are the defaults."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, dict):
        return {"rope_type": given}
    found = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", theta),
        "partial_rotary_factor": config.get("partial_rotary_factor"),
        ORIGINAL_LENGTH: length,
        **given,
    }
    found[ORIGINAL_LENGTH] = config.get(ORIGINAL_LENGTH) or found[ORIGINAL_LENGTH]
    if found["rope_type"] == "yarn" and found.get("factor") is None:
        original = found[ORIGINAL_LENGTH]
        found["factor"] = length / original if type(length) is type(original) is int else None
    return found


def problems(config: Config, rope: Config) -> list[str]:
    """Describe each unsupported value of `rope`, the parameters that were read from `config`."""
    key, kind = (
        "rope_scaling" if config.get("rope_scaling") else "rope_parameters",
        rope["rope_type"],
    )
    if kind not in list(REQUIRED):
        return [unsupported(f"{key}.rope_type", kind, " or ".join(REQUIRED))]
    numbers = ["rope_theta", *REQUIRED[kind], *filter(rope.get, OPTIONAL.get(kind, ()))]
    found = [
        unsupported(name, rope.get(name), "a number")
        for name in numbers
        if type(rope.get(name)) not in (int, float)
    ]
    if rope.get("partial_rotary_factor") not in (None, 1):
        found.append(unsupported("partial_rotary_factor", rope["partial_rotary_factor"], "1"))
    by_layer = [name for name, value in rope.items() if isinstance(value, dict)]
    return found + [unsupported(f"{key}.{name}", rope[name], "null") for name in by_layer]


def read(rope: Config) -> dict[str, Any]:
    """Return the recipe's `position`. An unsupported type is treated as the default one."""
    kind = rope["rope_type"] if rope["rope_type"] in list(REQUIRED) else "default"
    position = {"type": "rotary" if kind == "default" else f"rotary_{kind}", "interleaved": False}
    if kind == "yarn":
        position["truncate"] = bool(rope.get("truncate", True))
    return position | {
        RENAMED.get(name, name): rope[name] for name in _names(kind) if rope.get(name)
    }


def write(places: FlatOptions, prefix: str) -> Config:
    """Return the keys of config.json for the position whose options start with `prefix`."""
    kind = str(places.get(f"{prefix}type")).removeprefix("rotary_")
    kind = kind if kind in REQUIRED else "default"
    given = {
        name: places.get(prefix + RENAMED.get(name, name)) for name in (*_names(kind), "truncate")
    }
    scaling = {"rope_type": kind} | {name: each for name, each in given.items() if each is not None}
    theta = scaling.pop("rope_theta", 10_000.0)
    # transformers 4 reads only the older spelling, and would silently use its defaults.
    return {
        "rope_parameters": scaling | {"rope_theta": theta},
        "rope_theta": theta,
        **({} if kind == "default" else {"rope_scaling": scaling}),
    }


def _names(kind: str) -> tuple[str, ...]:
    return "rope_theta", *REQUIRED[kind], *OPTIONAL.get(kind, ())
