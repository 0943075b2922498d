"""The run that a recipe's `features` come from: loaded, or sketched for its layers' widths."""

import torch

from plait.config.starting import FeatureOptions, features_source
from plait.errors import PlaitError
from plait.interfaces import collate
from plait.model.features import Features
from plait.model.model import Model
from plait.runs.building import assumed_vocabularies, model_of
from plait.runs.extracting import Extractor, layers_of
from plait.runs.run import Run
from plait.runs.uninitialised import Uninitialised


def loaded_features(run: Run) -> Features | None:
    """Load the backbone, and give the run its extractor."""
    from plait.runs.loading import load  # which builds its runs with this

    if (options := run.recipe.options.features) is None:
        return None
    placed = {"device": str(run.device), "precision": "auto"}
    backbone = load(features_source(run.recipe), placed, body=True)
    features = _features_from(backbone.model.requires_grad_(False), options)
    features.extract = run._extractor = Extractor(backbone, options, run.tokenizers["source"])
    return features


def sketched_features(run: Run, like: Run | None = None) -> Features | None:
    """Of the right widths, from the backbone's recipe alone if `like` has not loaded it."""
    if (options := run.recipe.options.features) is None:
        return None
    if like is not None and like._extractor is not None:
        return _features_from(like._extractor.backbone.model, options)
    try:
        backbone = Run(run.recipe._setting.recipe_of(features_source(run.recipe)))
    except PlaitError as error:
        raise options.refuse("from", str(error)) from error
    if run.tokenizers["source"].backward or backbone.tokenizers["source"].backward:
        raise options.refuse("from", "tokens cannot be matched while a `tokenizer` is backward.")
    # Memory that is never written, since a forward pass need not work on the meta device.
    with backbone.recipe._locating(), torch.random.fork_rng(devices=[]), Uninitialised():
        model = model_of(backbone, assumed_vocabularies(backbone), sketched_features(backbone))
    return _features_from(model, options)


@torch.no_grad()
def _features_from(backbone: Model, options: FeatureOptions) -> Features:
    """Only a trial pass tells how many layers a stack has, and how wide each is."""
    if backbone.predictor is not None:
        raise options.refuse("from", f"{options.source} is no network, and has no layers to read.")
    side = backbone.input_side
    trial = collate({side: [[backbone.vocabularies[side].eos] * 2]})
    device = next(backbone.parameters(), torch.empty(0)).device
    layers = layers_of(backbone.eval(), {k: x.to(device) for k, x in trial.items()}, options)
    widths = [each.size(-1) for each in layers]
    return Features(widths, mixed=options.layers == "mix", normalized=options.normalize)
