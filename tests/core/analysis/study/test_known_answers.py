"""Real studies, with real training, whose answers are known."""

import json
from statistics import fmean

import pytest

import plait

pytestmark = pytest.mark.slow

CALM = {"model.encoder.dropout": 0, "model.decoder.dropout": 0, "search": "greedy"}


def test_tuning_gives_the_right_winner_where_one_shared_rate_gives_the_wrong_one(
    cli, recipe, tmp_path
):
    """The recipe's learning rate suits the narrow Transformer, and is too high for the wide one."""
    train = {"steps": 120, "validate_every": 30, "batch_tokens": 256, "metric": "loss"}
    train["optimizer"] = {"type": "adamw", "lr": 0.08}
    (file := tmp_path / "r.yaml").write_text(recipe.override(CALM | {"train": train}).to_yaml())

    def wide(*flags):
        arguments = ["model.dim=16,96", "--metric", "loss", "--out", tmp_path / "s", "--json"]
        arms = json.loads(cli("ablate", file, *arguments, *flags).stdout)["arms"]
        print(
            [(arm["tuned"], arm["scores"], arm["verdict"], arm["verdict_reason"]) for arm in arms]
        )
        return arms[1]

    assert wide("--no-tune")["verdict"] == "worse"
    tuned = wide()
    assert tuned["verdict"] == "better" and tuned["tuned"]["train.optimizer.lr"] <= 0.02


def test_a_scaling_fit_from_three_real_sizes_predicts_a_fourth(tmp_path):
    recipe = plait.Recipe.load("quickstart", {"train.metric": "loss", "search": "greedy"}).override(
        {"train.validate_every": 1000, "train.batch_tokens": 256, "task.output_ratio": 0}
    )
    sizes = {"model.dim": [16, 24, 32], "train.steps": [40, 70, 120]}
    settings = {"metric": "loss", "seeds": 2, "tune": True}
    [arm] = plait.ablate(recipe, scale=sizes, out=tmp_path / "three", **settings).arms
    larger = recipe.override({"model.dim": 40, "train.steps": 190})
    [fourth] = plait.ablate(larger, out=tmp_path / "fourth", **settings).arms
    predicted, (low, high) = arm.scaling.predict(fourth.flops)
    print(arm.scaling, fourth.flops, fourth.mean, predicted, low, high)
    assert low <= fourth.mean <= high < fmean(arm.scaling.losses[-1])
