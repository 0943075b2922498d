"""Reads and tokenises a recipe's corpus as training would, but allocates no weights."""

from itertools import islice
from typing import Any

from plait.config.nodes import STAGE
from plait.config.recipe import Recipe
from plait.data import spellings
from plait.data.options import SPLITS
from plait.preview import figures
from plait.runs import assembly, preparing
from plait.runs.feed import Feed
from plait.runs.inheriting import Inheritance
from plait.runs.run import Run

SHOWN = 3
"""The number of records, and of examples."""


def describe(recipe: Recipe) -> dict[str, Any]:
    if not recipe._stages:
        return _described(_tokenising(recipe, {}))
    earlier: dict[str, Run] = {}
    stages: dict[str, Any] = {}
    for name, stage in recipe._stages.items():
        if isinstance(stage, str):
            stages[name] = {"run": stage}
        else:
            earlier[STAGE + name] = run = _tokenising(stage, earlier)
            stages[name] = _described(run)
    return {"stages": stages}


def _tokenising(recipe: Recipe, earlier: dict[str, Run]) -> Run:
    """A sketch whose tokenizers and task are ready. An earlier stage's need no training."""
    run, init = assembly.sketch(recipe), recipe.options.init
    if recipe.options.data.train is None:
        preparing.require_trainable(run)
    if init and init.takes_tokenizers and init.source in earlier:
        heritage = Inheritance(run)
        heritage.parent = earlier[init.source]
        heritage.take_tokenizers()
        run.task.learned = run.task.learn(run._split("train"))
    else:
        preparing.learn(run)
    run.model = assembly.sketch(recipe, like=run).model
    for objective in run.model.terms.values():
        if objective.rearranges:
            objective.read_vocabulary(run.tokenizers[next(iter(run.model.sides()))])
    return run


def _described(run: Run) -> dict[str, Any]:
    with run.recipe._locating():
        splits = {name: each for name in SPLITS if (each := run._corpus.split(name)) is not None}
    batched = splits if run.model.predictor is None else {}  # which reads records as they are
    feeds = {name: Feed(run, each, training=name == "train") for name, each in batched.items()}
    inputs = {name: figures.hashes(each, run.task.inputs) for name, each in splits.items()}
    described: dict[str, dict[str, Any]] = {
        name: {
            "records": len(split),
            "carved": name in run._corpus.carved,
            **figures.repeats(inputs[name], None if name == "train" else inputs["train"]),
            **_counts(feeds.get(name)),
            "text": figures.text(run, split),
            "labels": figures.labels(run.task, split),
        }
        for name, split in splits.items()
    }
    shown = min(SHOWN, described["train"]["examples"] or 0)
    return {
        "task": run.task.name,
        "vocabulary": {
            side: run.tokenizers[side].vocabulary.size for side in described["train"]["text"]
        },
        "splits": described,
        "records": list(islice(splits["train"], SHOWN)),
        "examples": [_example(run, feeds["train"], index) for index in range(shown)],
    }


def _counts(feed: Feed | None) -> dict[str, Any]:
    if feed is None:
        return {"dropped": {}, "examples": None, "truncated": None, "tokens": None}
    truncated = feed.examples.lengths.get("truncated")
    return {
        "dropped": feed.examples.dropped,
        "examples": len(feed.examples),
        "truncated": 0 if truncated is None else int((truncated > 0).sum()),
        "tokens": int(feed.sizes.sum()),
    }


def _example(run: Run, feed: Feed, index: int) -> dict[str, list[Any]]:
    """Tokens as text, and all else as the numbers that the model is given."""
    batch, found = feed.batch([index]), {}
    for name in feed.examples.lengths:
        ids = batch[name][batch[f"{name}.mask"]].tolist()
        if ids and not name.endswith(spellings.SUFFIX):
            tokenizer = next((t for side, t in run.tokenizers.items() if name.endswith(side)), None)
            found[name] = tokenizer.pieces(ids) if tokenizer else ids
    return found
