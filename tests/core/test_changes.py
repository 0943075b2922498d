"""Saving a model that was changed in Python keeps the change, or refuses it by name."""

import pytest
import torch
from torch import nn

import plait
from plait_search import Sample


def feed_forward(run):
    return run.model.encoder.layers[0].feed_forward


def norm(run):
    return next(each for each in run.model.modules() if isinstance(each, plait.interfaces.Norm))


def doubled(module, inputs, output):
    return 2 * output


CHANGES = {
    "activation is Tanh": lambda run: setattr(feed_forward(run).body, "activation", nn.Tanh()),
    "extra is Tanh": lambda run: setattr(feed_forward(run), "extra", nn.Tanh()),
    "eps has been changed": lambda run: setattr(norm(run), "eps", 0.1),
    "forward has been changed": lambda run: setattr(norm(run), "forward", lambda x: x),
    "has a forward hook": lambda run: norm(run).register_forward_hook(doubled),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_that_loading_would_lose_is_refused(recipe, tmp_path, message):
    CHANGES[message](run := plait.build(recipe))
    for store in (run.save, lambda out: plait.train(run, out), lambda out: run.export("hf", out)):
        with pytest.raises(plait.PlaitError, match=message):
            store(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_hook_that_only_observes_is_no_obstacle(recipe, tmp_path):
    run, seen = plait.build(recipe), []
    norm(run).register_forward_hook(lambda module, inputs, output: seen.append(output.shape))
    plait.train(run, tmp_path)
    assert seen and plait.load(tmp_path).evaluate() == run.evaluate()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_under_no_grad_trains(recipe, tmp_path, mode):
    expected = plait.train(recipe, tmp_path / "plain").model.state_dict()
    with mode():
        runs = [
            plait.train(recipe, tmp_path / "a"),
            plait.train(plait.build(recipe), tmp_path / "b"),
        ]
    for run in runs:
        torch.testing.assert_close(run.model.state_dict(), expected, rtol=0, atol=0)


def test_a_part_built_under_inference_mode_is_refused(recipe, tmp_path):
    run = plait.build(recipe)
    with torch.inference_mode():
        run.model.encoder = type(run.model.encoder)(run.model.encoder.options, 16)
    with pytest.raises(plait.PlaitError, match="inference_mode"):
        plait.train(run, tmp_path)


@pytest.mark.parametrize("through_data", [False, True])
def test_nan_weights_are_an_error(trained, tmp_path, through_data):
    run = plait.load(trained.folder)
    assert run.predict(["eins zwei"]) == ["two one"]
    weight = norm(run).weight
    (weight.data if through_data else weight.detach())[0] = torch.nan
    for use in (lambda: run.predict(["eins zwei"]), run.evaluate, lambda: run.save(tmp_path)):
        with pytest.raises(plait.PlaitError, match="NaN"):
            use()


def test_an_attribute_that_was_none_is_a_change_too(recipe, tmp_path):
    run = plait.build(recipe)
    next(each for each in run.model.modules() if isinstance(each, nn.Embedding)).max_norm = 0.01
    with pytest.raises(plait.PlaitError, match="max_norm has been changed"):
        run.save(tmp_path)


def test_a_swapped_search_is_saved(recipe, tmp_path):
    run = plait.build(recipe)
    run.search = Sample(Sample.Options(temperature=0.5))
    run.save(tmp_path)
    assert plait.load(tmp_path).search.options.temperature == 0.5
