"""Finds the part that a figure is of: named, described, built already, or in a run."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from plait.config.nodes import Origin
from plait.config.yaml_io import parse
from plait.errors import PlaitError
from plait.interfaces import Attention, Decoder, Encoder, Options, Part
from plait.interfaces import PositionalEncoding as Position
from plait.interfaces.position import PositionSite
from plait.interfaces.stack import Stack
from plait.runs import api, sources
from plait.runs.run import Run

Subject = str | os.PathLike[str] | Mapping[str, Any] | Options | Stack | Run
"""A part as a recipe would give it (a name, a mapping, or that in YAML), a stack, or a run."""

DIM, HEADS = 64, 4
"""The site of a part that comes with no model."""


def stack_of(subject: Subject, *, decoder: bool) -> Stack:
    """A stack of our own, on the CPU and in evaluation mode. A new one has seeded weights."""
    stack = _existing(subject, decoder)
    if stack is None:
        kind: type[Stack] = Decoder if decoder else Encoder
        options: Any = _options(kind, subject)
        with _seeded():
            stack = kind.build(options, options.dim or DIM)
    return stack.eval()


def position_of(subject: Subject, *, decoder: bool) -> tuple[Position, PositionSite]:
    if (stack := _existing(subject, decoder)) is None:
        site = PositionSite(DIM, decoder, HEADS, DIM)
        with _seeded():
            return Position.build(_options(Position, subject), site).eval(), site
    attentions = (each for each in stack.modules() if isinstance(each, Attention))
    head_dim = next((each.head_dim for each in attentions if not each.site.cross), None)
    return stack.position.eval(), PositionSite(stack.dim, stack.causal, head_dim=head_dim)


def label(subject: Subject) -> str:
    if isinstance(subject, Run):
        return str(subject.folder or subject.recipe.name)
    if isinstance(subject, Stack):
        return subject.name or type(subject).__name__
    if isinstance(subject, Options):
        subject = {"type": subject.dump()["type"]} | subject.model_dump(exclude_unset=True)
    if isinstance(subject, Mapping):
        return ", ".join(str(v) if k == "type" else f"{k}: {v}" for k, v in subject.items())
    return str(subject).strip("{}").removeprefix("type: ")


def _existing(subject: Subject, decoder: bool) -> Stack | None:
    if isinstance(subject, os.PathLike) or (isinstance(subject, str) and _is_folder(subject)):
        subject = api.load(subject)
    if isinstance(subject, Run):
        subject = _stack_in(subject, decoder)
    return copy.deepcopy(subject).float().cpu() if isinstance(subject, Stack) else None


def _stack_in(run: Run, decoder: bool) -> Stack:
    """Its encoder, unless it has none or `decoder` is asked for."""
    stack = run.model.decoder if decoder or run.model.encoder is None else run.model.encoder
    if stack is None:
        lack = "no decoder. Plot its encoder."
        if run.model.encoder is None:
            lack = "no encoder and no decoder, so there is nothing to draw."
        raise PlaitError(f"{label(run)} has {lack}")
    return stack


def _is_folder(text: str) -> bool:
    return "{" not in text and ("/" in text or sources.is_run(text))


def _options(kind: type[Part], subject: Subject) -> Options:
    given: Any = dict(subject) if isinstance(subject, Mapping) else subject
    if isinstance(subject, str):
        given = parse(subject, Origin(subject, str(Path.cwd())), lines=False).plain()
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
