"""Builds a run's model from its recipe: for real, or as shapes alone."""

import torch

from plait.config.recipe import Recipe
from plait.runs.backbones import loaded_features, sketched_features
from plait.runs.building import assumed_vocabularies, model_of, vocabularies
from plait.runs.placement import check_precision
from plait.runs.run import Run
from plait.runs.uninitialised import shapes_only


def sketch(recipe: Recipe, like: Run | None = None) -> Run:
    """Build every part, so that each can refuse, but read no data and allocate no weights.

    It takes its vocabularies and labels from `like`, a run whose tokenizers are ready, if given.
    """
    with recipe._locating():
        run = Run(recipe)
        known = assumed_vocabularies(run)
        if like is not None:
            known, run.task.learned = vocabularies(like), like.task.learned
        features = sketched_features(run, like)
        with shapes_only():
            run.model = model_of(run, known, features)
        run.task.check(run)
        check_precision(recipe.options, recipe.options.device)
    return run


@torch.inference_mode(False)  # or the weights could never be trained
def materialise(run: Run) -> None:
    """Give a run whose tokenizers are ready a model with its first weights."""
    with run.recipe._locating(), torch.random.fork_rng(devices=[]):
        features = loaded_features(run)
        torch.default_generator.manual_seed(run.recipe.options.train.seed)
        run.model = model_of(run, vocabularies(run), features).to(run.device)
    read_vocabularies(run)


def read_vocabularies(run: Run) -> None:
    for side, embedding in run.model.sides().items():
        embedding.read_vocabulary(run.tokenizers[side])
    for objective in run.model.terms.values():
        objective.read_vocabulary(run.tokenizers[run.model.input_side])
