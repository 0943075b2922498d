"""Every shipped recipe takes a step, on stand-ins for its corpus and its checkpoint."""

import json
import math

import pytest

import plait
from plait.analysis.study import worker
from plait.registry.catalog import registry

# Each is another recipe at another size, or chains stages that have tests of their own.
SLOW = ("-large", "-big", "-both", "transfer/context2vec", "transfer/cove")


def marked(name):
    return pytest.param(name, marks=[pytest.mark.slow] * name.endswith(SLOW))


@pytest.mark.parametrize("name", [marked(name) for name in registry().recipes()])
def test_a_recipe_trains_and_is_scored(name, small):
    run = plait.train(name)
    log = (run.folder / "metrics.jsonl").read_text("utf-8").splitlines()
    updates = [record for record in map(json.loads, log) if record["event"] == "train"]
    assert updates and updates[-1]["step"] >= 1 and math.isfinite(updates[-1]["loss"])
    assert all(weight.isfinite().all() for weight in run.model.parameters())
    assert run.scores and all(run.scores.values())
    sent = json.loads(json.dumps(worker.dump_recipe(run.recipe.config)))  # as to a study's worker
    assert worker.load_recipe(sent).to_dict() == run.recipe.to_dict()
