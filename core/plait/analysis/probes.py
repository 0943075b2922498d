"""Measurements of a stack or a positional encoding, which `plait.plots` draws."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from plait import loading
from plait.config.nodes import Origin
from plait.config.yaml_io import parse
from plait.errors import PlaitError
from plait.interfaces import Attention, Decoder, Encoder, Memory, Options, Part
from plait.interfaces import PositionalEncoding as Position
from plait.interfaces.position import PositionSite
from plait.interfaces.stack import Stack
from plait.run import Run

PartSpec = str | os.PathLike[str] | Mapping[str, Any] | Options | Stack | Run
"""A part as in a recipe (a name, a mapping, or a mapping in YAML), a built stack, or a run."""

DIM, HEADS = 64, 4
"""The width and the number of heads for a part that is given without a model."""
SAMPLES = 16
"""The number of random inputs that gradient norms are averaged over."""


def resolve_stack(spec: PartSpec, *, decoder: bool) -> Stack:
    """Return a copy of the stack on the CPU in eval mode, or build one with seeded weights."""
    stack = _copy_existing_stack(spec, decoder)
    if stack is None:
        kind: type[Stack] = Decoder if decoder else Encoder
        options: Any = _parse_options(kind, spec)
        with _seeded():
            stack = kind.build(options, options.dim or DIM)
    return stack.eval()


def resolve_encoding(spec: PartSpec, *, decoder: bool) -> tuple[Position, PositionSite]:
    """Return the positional encoding of a stack or a run, or build the one that is named."""
    if (stack := _copy_existing_stack(spec, decoder)) is None:
        site = PositionSite(DIM, decoder, HEADS, DIM)
        with _seeded():
            return Position.build(_parse_options(Position, spec), site).eval(), site
    attentions = (each for each in stack.modules() if isinstance(each, Attention))
    head_dim = next((each.head_dim for each in attentions if not each.site.cross), None)
    return stack.position.eval(), PositionSite(stack.dim, stack.causal, head_dim=head_dim)


def describe(spec: PartSpec) -> str:
    """Return the text that names `spec` in a title or a legend."""
    if isinstance(spec, Run):
        return str(spec.folder or spec.recipe.name)
    if isinstance(spec, Stack):
        return spec.name or type(spec).__name__
    if isinstance(spec, Options):
        spec = {"type": spec.dump()["type"]} | spec.model_dump(exclude_unset=True)
    if isinstance(spec, Mapping):
        return ", ".join(str(v) if k == "type" else f"{k}: {v}" for k, v in spec.items())
    return str(spec).strip("{}").removeprefix("type: ")


def gradient_norms(stack: Stack, length: int, position: int) -> Tensor:
    """Return ‖∂(v · h) / ∂xₜ‖ for each layer's state h at `position` and each input t.

    The result is [layers, length], averaged over random inputs x and random unit vectors v.
    """
    _check_length(length, stack.limit)
    generator = torch.Generator().manual_seed(0)
    mask = torch.ones(SAMPLES, length, dtype=torch.bool)
    x = torch.randn(SAMPLES, length, stack.input_dim, generator=generator, requires_grad=True)
    norms = []
    with torch.enable_grad():
        if isinstance(stack, Decoder):
            source = None
            if stack.memory_dim is not None:
                states = torch.randn(SAMPLES, length, stack.memory_dim, generator=generator)
                source = Memory(states, mask)
            memory = stack(x, mask, stack.start(source, continues=False))
        else:
            memory = stack(x, mask)
        for layer in memory.layers:
            direction = torch.randn(layer[:, position].shape, generator=generator)
            direction /= direction.norm(dim=-1, keepdim=True)
            [gradient] = torch.autograd.grad(layer[:, position], x, direction, retain_graph=True)
            norms.append(gradient.double().norm(dim=-1).mean(0))  # squares underflow in float32
    return torch.stack(norms)


@torch.no_grad()
def encoding_effects(encoding: Position, site: PositionSite, length: int) -> dict[str, Tensor]:
    """Return whichever of three effects the encoding has on `length` positions.

    `added` [T, D] holds the vectors added to the embeddings, `rotated` [T, K] a rotated query of
    ones, and `bias` [H, T, T] the bias added to the attention scores.
    """
    _check_length(length, encoding.limit)
    positions, effects = torch.arange(length).unsqueeze(0), {}
    if (added := encoding.embed(torch.zeros(1, length, site.dim), positions)[0]).any():
        effects["added"] = added
    if site.head_dim:
        rotated = encoding.rotate(torch.ones(1, site.heads or 1, length, site.head_dim), positions)
        if (rotated != 1).any():
            effects["rotated"] = rotated[0, 0]
    if (bias := encoding.bias(positions, positions)) is not None:
        effects["bias"] = bias[0]
    return effects


def similarity_by_distance(vectors: Tensor) -> Tensor:
    """Return the mean cosine between rows of `vectors` [T, D] that are 0, 1, ... T − 1 apart."""
    unit = vectors / vectors.norm(dim=-1, keepdim=True)  # a row of zeros has no cosine
    cosines = unit @ unit.T
    return torch.stack([cosines.diagonal(distance).nanmean() for distance in range(len(vectors))])


def _check_length(length: int, limit: int | None) -> None:
    if length < 2:
        raise PlaitError(f"`length` must be at least 2, but it is {length}.")
    if limit and length > limit:
        raise PlaitError(f"the model has only {limit} positions. Set `length` to {limit} or less.")


def _copy_existing_stack(spec: PartSpec, decoder: bool) -> Stack | None:
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and _is_folder(spec)):
        spec = Run(loading.load(os.fspath(spec)))
    if isinstance(spec, Run):
        spec = _stack_of_run(spec, decoder)
    return copy.deepcopy(spec).float().cpu() if isinstance(spec, Stack) else None


def _stack_of_run(run: Run, decoder: bool) -> Stack:
    """Return the run's encoder, or its decoder if it has no encoder or `decoder` is set."""
    stack = run.model.decoder if decoder or run.model.encoder is None else run.model.encoder
    if stack is None:
        problem = "no decoder. Leave out `decoder` to plot its encoder."
        if run.model.encoder is None:
            problem = "no encoder and no decoder, so there is nothing to draw."
        raise PlaitError(f"{describe(run)} has {problem}")
    return stack


def _is_folder(text: str) -> bool:
    return "{" not in text and ("/" in text or loading.is_run(text))


def _parse_options(kind: type[Part], spec: PartSpec) -> Options:
    given: Any = dict(spec) if isinstance(spec, Mapping) else spec
    if isinstance(spec, str):
        given = parse(spec, Origin(spec, str(Path.cwd())), lines=False).plain()
    try:
        return kind.Options.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        key, reason = ".".join(map(str, first["loc"])), first["msg"]
        if first["type"] == "extra_forbidden":
            reason = f"there is no such option. `plait list {kind.kind} NAME` shows them."
        raise PlaitError(f"{key}: {reason}" if key else reason) from error


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
