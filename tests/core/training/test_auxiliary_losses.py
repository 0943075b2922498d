"""Auxiliary losses: their values, their gradient however an update is divided, and their log."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

import plait
from plait import PlaitError
from plait.interfaces import FeedForward, option
from plait.nn import AuxiliaryLoss

MOE = {"type": "moe", "experts": 4, "hidden_dim": 8, "balance_weight": 0.5}
ONE_SGD_STEP = {
    "model.encoder.dropout": 0,
    "model.decoder.dropout": 0,
    "train.steps": 1,
    "train.batch_tokens": 4096,  # the whole split
    "train.optimizer": {"type": "sgd", "lr": 1},
    "train.clip": 0,
    "train.metric": "loss",
    "task.output_ratio": 0,
    "task.output_extra": 2,
}


class Reporter(FeedForward, name="reporter"):
    """Adds nothing to its block, and reports 1, 2, 3, ... along each row, times a weight of 1."""

    class Options(FeedForward.Options):
        weight: float = option(0.5, "The weight.")
        label: str = option("place", "The name.")

    def __init__(self, options, site):
        super().__init__(options, site)
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.report = AuxiliaryLoss(options.label, options.weight)

    def forward(self, x, mask):
        self.report(self.scale * torch.ones_like(mask).cumsum(1))
        return x * 0


@pytest.fixture
def build(recipe, registry):
    plait.register(Reporter)
    reporting = {"model.encoder.feed_forward": "reporter"}
    return lambda changes={}: recipe.override(ONE_SGD_STEP | reporting | changes)


def batch_of(model, *lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)
    ids = mask.long() * 5
    target = torch.full((len(lengths), 3), 5)
    raw = {"source": ids, "source.mask": mask, "target": target, "target.mask": target > 0}
    return model.prepare(raw, torch.Generator())


def records(run, event):
    lines = (run.folder / "metrics.jsonl").read_text().splitlines()
    return [each for each in map(json.loads, lines) if each["event"] == event]


def test_auxiliary_loss_is_a_weighted_mean_over_real_tokens_summed_over_layers(build):
    pattern = [{}, {"feed_forward": {"type": "reporter", "weight": 2}}]
    model = plait.build(build({"model.encoder.layers": 2, "model.encoder.pattern": pattern})).model
    batch = batch_of(model, 3, 1)
    extra = model.train().loss(batch) - model.eval().loss(batch)
    assert extra.item() == pytest.approx((0.5 + 2) * (1 + 2 + 3 + 1) / 4)


def test_auxiliary_loss_is_logged_by_name_and_left_out_of_loss(build, tmp_path):
    run = plait.train(build({"model.encoder.layers": 2}), tmp_path / "run")
    start = plait.build(run.recipe)
    batch = next(start.batches(tokens=4096))
    lengths = batch["source.mask"].sum(1)
    [train], [valid] = records(run, "train"), records(run, "valid")
    mean = float((lengths * (lengths + 1) / 2).sum() / lengths.sum())
    assert train["place.loss"] == pytest.approx(mean)
    assert train["loss"] == pytest.approx(start.model.eval().loss(batch).item())

    weightless = {"model.encoder.layers": 2, "model.encoder.feed_forward.weight": 0}
    [other] = records(plait.train(build(weightless), tmp_path / "other"), "valid")
    assert valid | {"seconds": 0} == other | {"seconds": 0}


@pytest.mark.parametrize(
    "changes",
    [{}, {"train.accumulate": 3}, {"train.accumulate": 3, "train.recompute": True}],
    ids=["one batch", "gradient accumulation", "activation checkpointing"],
)
def test_auxiliary_gradient_is_that_of_one_batch(build, tmp_path, changes):
    recipe = build({"model.decoder.feed_forward": MOE} | changes)
    start = plait.build(recipe)
    start.model.train().loss(next(start.batches(tokens=4096))).backward()
    expected = [p - p.grad for p in start.model.parameters()]
    run = plait.train(recipe, tmp_path / "run")
    torch.testing.assert_close(list(run.model.parameters()), expected)
    assert run.model.encoder.layers[0].feed_forward.body.scale < 0.5


def test_a_frozen_stack_reports_no_auxiliary_loss(build, tmp_path):
    changes = {"model.decoder.feed_forward": MOE, "freeze": ["embedding", "encoder"]}
    [train] = records(plait.train(build(changes), tmp_path / "run"), "train")
    assert "load_balance.loss" in train
    assert "place.loss" not in train


def test_threads_keep_their_own_auxiliary_losses(build):
    model = plait.build(build()).model.train()
    batches = [batch_of(model, 3, 1), batch_of(model, 5)]
    expected, both = [model.loss(each) for each in batches], Barrier(2, timeout=60)

    def meet(*_):
        both.wait()

    for stack in (model.encoder, model.decoder):
        stack.register_forward_pre_hook(meet)
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(model.loss, batches)), expected)


def test_an_auxiliary_loss_of_single_steps_takes_their_mask(build):
    model = plait.build(build()).model.train()
    batch = batch_of(model, 3, 1)
    expected, layer = model.loss(batch), model.encoder.layers[0].feed_forward.body

    def stepwise(x, mask):
        for step, real in enumerate(mask.split(1, dim=1), 1):
            layer.report(torch.full(real.shape, float(step)), real)
        return x * 0

    layer.forward = stepwise
    torch.testing.assert_close(model.loss(batch), expected)


def test_an_auxiliary_loss_averaged_over_the_batch_is_refused(build):
    model = plait.build(build()).model.train()
    layer = model.encoder.layers[0].feed_forward.body
    layer.register_forward_pre_hook(lambda _, inputs: layer.report(inputs[0].mean()))
    with pytest.raises(PlaitError, match=r"place needs a value for each token, of shape \[2, 3\]"):
        model.loss(batch_of(model, 3, 1))


@pytest.mark.parametrize(
    ("label", "message"), [("next_token", "an objective's name"), ("a/b", "cannot name")]
)
def test_a_bad_name_for_an_auxiliary_loss_is_refused(build, tmp_path, label, message):
    with pytest.raises(PlaitError, match=message):
        plait.train(build({"model.encoder.feed_forward.label": label}), tmp_path / "run")
