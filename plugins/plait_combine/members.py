"""Loads the other runs of a combination, checks that they fit, and maps their token ids."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import realpath
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

import plait
from plait import Model, PlaitError
from plait.interfaces import (
    Batch,
    Options,
    RunContext,
    Scorer,
    State,
    Tokenizer,
    Vocabulary,
)

SIDES = ("source", "target")


def direction_mismatch(run: RunContext, other: RunContext, *, translates: bool) -> str | None:
    """Describe how `other` reads or translates in the opposite direction to `run`, if it does."""
    for side in SIDES if translates else ["target"]:
        if run.tokenizers[side].backward != other.tokenizers[side].backward:
            return f"reads {'backward' if other.tokenizers[side].backward else 'forward'}"
    for describe in (_languages, _data_sources) if translates else ():
        ours, theirs = describe(run), describe(other)
        crossed = any(our and our == its for our, its in zip(ours, theirs[::-1], strict=True))
        if crossed and ours[0] != ours[1]:
            return "translates in the opposite direction"
    return None


def _languages(run: RunContext) -> list[object]:
    """Return the source and target languages, without case or region. Unknown ones are empty."""
    named, stored = run.task.options.dump(), run.recipe.options.data.languages
    codes = (named.get(f"{s}_lang") or stored.get(run.task.columns.get(s, s), "") for s in SIDES)
    return [re.split(r"[-_ ]", code.strip().lower())[0] for code in codes]


def _data_sources(run: RunContext) -> list[object]:
    """Return the file or the column that each side's training text came from."""
    if not (train := run.recipe.to_dict()["data"]["train"]):
        return [None, None]
    columns = [run.task.columns.get(side, side) for side in SIDES]
    return [(train.get("path"), train.get(column) or column) for column in columns]


_load_chains = WeakKeyDictionary[Model, tuple[str, ...]]()
"""For each member, the runs that were loaded to reach it, itself included. It detects cycles."""


def load_run(run: RunContext, source: str, options: Options, key: str) -> RunContext:
    """Load the run `source`, named by the option `key`, with the device and precision of `run`."""
    shared = {"device": run.recipe.options.device, "precision": run.recipe.options.precision}
    chain = _load_chains.get(run.model, ())
    if realpath(source) in chain:
        raise options.refuse(key, f"{source} is combined with itself, in a cycle. Remove it.")
    try:
        other = plait.load(source, shared)
    except PlaitError as error:
        raise options.refuse(key, str(error)) from error
    _load_chains[other.model] = (*chain, realpath(source))
    return other


def load_member(
    run: RunContext, source: str, options: Options, key: str, *, translates: bool
) -> RunContext:
    """Load a translator or a language model, and check that it has the vocabulary of `run`."""
    other = load_run(run, source, options, key)
    if not other.model.writes or (other.model.encoder is not None) != translates:
        raise options.refuse(
            key, f"{source} is not a {'translator' if translates else 'language model'}. Name one."
        )
    if mismatch := direction_mismatch(run, other, translates=translates):
        raise options.refuse(
            key, f"{source} {mismatch}. Name a run with the same direction as this one."
        )
    ours, theirs = (_tokens(each.tokenizers["target"]) for each in (run, other))
    unshared = sorted(set(ours) ^ set(theirs))
    if unshared or (translates and _source_tokens(run) != _source_tokens(other)):
        example = f", such as {unshared[0][0]!r}" if unshared else ""
        raise options.refuse(
            key,
            f"{source} has different tokens from this run{example}. Train one of them with `init: "
            "{from: THE_OTHER, parts: [tokenizer]}`.",
        )
    return other


def aligned_scorer(run: RunContext, other: RunContext) -> Scorer:
    """Return a member's scorer, mapped to the token ids of `run`."""
    ours, theirs = (_tokens(each.tokenizers["target"]) for each in (run, other))
    if ours == theirs:
        return other.scorer()
    their_ids = {token: id_ for id_, token in enumerate(theirs)}
    ids = torch.tensor([their_ids[token] for token in ours], device=run.device)
    return RemappedScorer(other.scorer(), run.tokenizers["target"].vocabulary, ids)


def _tokens(tokenizer: Tokenizer) -> list[tuple[str, int]]:
    """Return each token with its occurrence number, which tells `eos` from a word `</s>`."""
    tokens, seen = [], Counter[str]()
    for piece in tokenizer.pieces(range(tokenizer.vocabulary.size)):
        seen[piece] += 1
        tokens.append((piece, seen[piece]))
    return tokens


def _source_tokens(run: RunContext) -> list[tuple[str, int]]:
    return _tokens(run.tokenizers["source"])


class RemappedScorer(Scorer):
    """Wraps a scorer whose vocabulary is in another order. Our token i is its `ids[i]`."""

    def __init__(self, inner: Scorer, vocabulary: Vocabulary, ids: Tensor) -> None:
        self.inner, self.vocabulary, self.ids = inner, vocabulary, ids

    def start(self, batch: Batch) -> State:
        return self.inner.start(batch)

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.inner.step(self.ids[tokens], mask, state)[:, self.ids]

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        ids = self.ids.tolist()
        return self.inner.score([[ids[token] for token in line] for line in lines], apart=apart)
