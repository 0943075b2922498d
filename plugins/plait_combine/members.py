"""Tells runs that go opposite ways. They may well have the same tokens.
Opens the runs that join another, and makes them speak its ids.
"""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import realpath
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

import plait
from plait import Model, PlaitError
from plait.interfaces import Batch, Options, RunContext, Scorer, State, Tokenizer, Vocabulary

SIDES = ("source", "target")


def opposite(run: RunContext, other: RunContext, *, translates: bool) -> str | None:
    """What `other` does the other way round, if anything."""
    for side in SIDES if translates else ["target"]:
        if run.tokenizers[side].backward != other.tokenizers[side].backward:
            return f"reads {'backward' if other.tokenizers[side].backward else 'forward'}"
    for describe in (_languages, _origins) if translates else ():
        ours, theirs = describe(run), describe(other)
        crossed = any(own and own == its for own, its in zip(ours, theirs[::-1], strict=True))
        if crossed and ours[0] != ours[1]:
            return "translates in the opposite direction"
    return None


def _languages(run: RunContext) -> list[object]:
    """Of the source and the target, case and region aside. Empty where it is not known."""
    named, stored = run.task.options.dump(), run.recipe.options.data.languages
    codes = (named.get(f"{s}_lang") or stored.get(run.task.columns.get(s, s), "") for s in SIDES)
    return [re.split(r"[-_ ]", code.strip().lower())[0] for code in codes]


def _origins(run: RunContext) -> list[object]:
    """The file or the column that training read each side from."""
    if not (train := run.recipe.to_dict()["data"]["train"]):
        return [None, None]
    columns = [run.task.columns.get(side, side) for side in SIDES]
    return [(train.get("path"), train.get(column) or column) for column in columns]


_chains = WeakKeyDictionary[Model, tuple[str, ...]]()
"""For each member, the runs that were opened to reach it, itself included."""


def opened(run: RunContext, source: str, options: Options, key: str) -> RunContext:
    """The run `source`, which the option `key` named, where `run` computes."""
    shared = {"device": run.recipe.options.device, "precision": run.recipe.options.precision}
    chain = _chains.get(run.model, ())
    if realpath(source) in chain:
        raise options.refuse(key, f"{source} is combined with itself, without end. Remove it.")
    try:
        other = plait.load(source, shared)
    except PlaitError as error:
        raise options.refuse(key, str(error)) from error
    _chains[other.model] = (*chain, realpath(source))
    return other


def member(
    run: RunContext, source: str, options: Options, key: str, *, translates: bool
) -> RunContext:
    """A run that writes with the tokens of `run`. It must read a source, or not."""
    other = opened(run, source, options, key)
    if not other.model.writes or (other.model.encoder is not None) != translates:
        raise options.refuse(
            key, f"{source} is no {'translator' if translates else 'language model'}. Name one."
        )
    if fault := opposite(run, other, translates=translates):
        raise options.refuse(key, f"{source} {fault}. Name one that goes the way of this run.")
    ours, theirs = (_tokens(each.tokenizers["target"]) for each in (run, other))
    alone = sorted(set(ours) ^ set(theirs))
    if alone or (translates and _source(run) != _source(other)):
        example = f", such as {alone[0][0]!r}" if alone else ""
        raise options.refuse(
            key,
            f"{source} has other tokens than this run{example}. Train one of them with "
            "`init: {from: THE_OTHER, parts: [tokenizer]}`.",
        )
    return other


def scorer_for(run: RunContext, other: RunContext) -> Scorer:
    """A member's scorer, in the ids of `run`."""
    ours, theirs = (_tokens(each.tokenizers["target"]) for each in (run, other))
    if ours == theirs:
        return other.scorer()
    place = {token: id_ for id_, token in enumerate(theirs)}
    ids = torch.tensor([place[token] for token in ours], device=run.device)
    return Renumbered(other.scorer(), run.tokenizers["target"].vocabulary, ids)


def _tokens(tokenizer: Tokenizer) -> list[tuple[str, int]]:
    """Each piece with its number among those spelt alike, as `</s>` and a word `</s>` are."""
    tokens, seen = [], Counter[str]()
    for piece in tokenizer.pieces(range(tokenizer.vocabulary.size)):
        seen[piece] += 1
        tokens.append((piece, seen[piece]))
    return tokens


def _source(run: RunContext) -> list[tuple[str, int]]:
    return _tokens(run.tokenizers["source"])


class Renumbered(Scorer):
    """A scorer that has the same tokens in another order. Our token i is its `ids[i]`."""

    def __init__(self, inner: Scorer, vocabulary: Vocabulary, ids: Tensor) -> None:
        self.inner, self.vocabulary, self.ids = inner, vocabulary, ids

    def start(self, batch: Batch) -> State:
        return self.inner.start(batch)

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.inner.step(self.ids[tokens], mask, state)[:, self.ids]

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        ids = self.ids.tolist()
        return self.inner.score([[ids[token] for token in line] for line in lines], apart=apart)
